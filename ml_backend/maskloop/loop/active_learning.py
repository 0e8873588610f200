"""The right image next: the one that stands for the most images unlike any that are labelled."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from maskloop.embeddings import Encoders
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_size_hw
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress, silent

if TYPE_CHECKING:
    from maskloop.loop.loop_model import LoopModel

MAX_COMPARED = 200  # unlabelled images, and as many labelled ones


def rank(
    paths: Sequence[Path],
    labelled: Sequence[Path],
    count: int,
    encoders: Encoders,
    model: LoopModel | None,
    progress: Progress = silent,
) -> list[Path]:
    """Return the `count` best of the first `MAX_COMPARED` readable images. No mask is computed."""
    tiles = [Tile(path) for path in (*paths[:MAX_COMPARED], *labelled[-MAX_COMPARED:])]
    unreadable = encoders.prepare(tiles, ["summary"], progress)
    candidates = [path for path in paths[:MAX_COMPARED] if Tile(path) not in unreadable]
    known = [path for path in labelled[-MAX_COMPARED:] if Tile(path) not in unreadable]
    if not candidates:
        return []
    summaries = [encoders.features(Tile(path), ["summary"]) for path in candidates + known]
    points = np.array([features["summary"] for features in summaries], np.float32)
    weights = np.ones(len(candidates))
    if model:
        for done, path in enumerate(candidates):
            progress("Ranking images", done, len(candidates))
            weights[done] += _uncertainty(model, path)
    return [
        candidates[i] for i in cover(points[: len(candidates)], points[len(candidates) :], weights, count)
    ]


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


def _uncertainty(model: LoopModel, path: Path) -> float:
    """One tile speaks for a tiled image."""
    try:
        if not (windows := model.tiling.windows(read_size_hw(path), path)):
            return 0
        features = model.encoders.features(Tile(path).cut(windows[len(windows) // 2]), model.detector.needs)
    except UnreadableImageError:
        return 0
    return model.uncertainty(detection.score for detection in model.detector.detect(features))
