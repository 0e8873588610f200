"""The right image next: the one that stands for the most images unlike any that are labelled."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from maskloop.loop.labeller import Labeller
from maskloop.loop.scenes import Encoders
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress

MAX_COMPARED = 200  # unlabelled images, and as many labelled ones


def rank(
    paths: Sequence[Path],
    labelled: Sequence[Path],
    count: int,
    encoders: Encoders,
    labeller: Labeller | None,
    progress: Progress,
) -> list[Path]:
    """Return the `count` best of the first `MAX_COMPARED` readable images. No mask is computed."""
    views = [Tile(path) for path in (*paths[:MAX_COMPARED], *labelled[-MAX_COMPARED:])]
    unreadable = encoders.prepare_dinov2(views, progress)
    candidates = [path for path in paths[:MAX_COMPARED] if Tile(path) not in unreadable]
    known = [path for path in labelled[-MAX_COMPARED:] if Tile(path) not in unreadable]
    if not candidates:
        return []
    summaries = [
        encoders.store.get(encoders.dinov2(), Tile(path), ["summary"]) for path in candidates + known
    ]
    points = np.array([features["summary"] for features in summaries], np.float32)
    doubts = np.ones(len(candidates))
    if labeller:
        for done, path in enumerate(candidates):
            progress("Ranking images", done, len(candidates))
            doubts[done] += _doubt(labeller, path)
    return [candidates[i] for i in cover(points[: len(candidates)], points[len(candidates) :], doubts, count)]


def cover(candidates: np.ndarray, known: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Choose points one by one, each bringing the weighted candidates closest to a chosen or known point.

    This is greedy facility location. Unlike taking the farthest point, it does not chase outliers.
    """
    points = np.concatenate([candidates, known])
    points = points - points.mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-6
    likeness = points @ points[: len(candidates)].T
    offers, covered = likeness[: len(candidates)], likeness[len(candidates) :].max(axis=0, initial=0)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = (offers - covered).clip(0) @ weights
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, offers[chosen[-1]])
    return chosen


def _doubt(labeller: Labeller, path: Path) -> float:
    """One tile speaks for a tiled image."""
    try:
        scenes = list(labeller.scenes(path).values())
        detections = labeller.detector.detect(scenes[len(scenes) // 2]) if scenes else []
    except UnreadableImageError:
        return 0
    return labeller.doubt(detection.score for detection in detections)
