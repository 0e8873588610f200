"""The chance that a candidate is one whole object of the examples' kind, by logistic regression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from maskloop_core.geometry.mask import Mask
from maskloop_models.similarity.appearance import Appearance, TileExamples, contrasts, coverage, object_chance
from maskloop_models.similarity.candidates import MAP_HW, Candidate, LikenessMap, on_map, surroundings

# Each cue's weight in the log-odds. `python -m benchmarks.find_similar weights` fits them, except
# "like_a_rejected": its labeller mostly deletes wrong outlines, where a person deletes a wrong kind of thing.
WEIGHTS = {
    "constant": -6.3,
    "likeness": 0.8,  # of its cells
    "peak": 1.8,  # that of the likest among them
    "stands_out": 1.1,  # from its surroundings, in the way that the examples do from theirs
    "like_a_rejected": -1.0,  # how much more than like the nearest example
    "sureness": 2.1,  # SAM2's
    "votes": 0.3,  # the log of how many prompts gave this outline
    "seconded": 2.3,  # its best IoU with another outline that SAM2 is sure of
    "fills_blob": 2.4,
    "from_blob": -1.3,
    "smallness": -0.8,  # the log of how many times it fits into a typical example
    "goes_on": -0.6,  # more look-alike cells surround it than surround the examples
    "holds_another": -0.9,
    "fills_blob_in_crowd": -8.0,  # where the examples touch their like, a blob is several objects
    "likeness_in_crowd": 4.6,
    "asked_again": -1.3,  # an earlier search has shown the likeliest objects already
    "left_standing": 2.1,  # its IoU with one of those, which the user has not deleted
}
_RIM_PX = (1.5, 5)  # on the map
_USUAL_RIM = 0.3
_MIN_VARIANCE = 0.15  # of the log of the area: a few examples can be alike by chance
_SAME, _DIFFERENT = 0.7, 0.6  # IoU
_INSIDE, _CLASH = 0.8, 0.4  # of the smaller mask


class Standard(NamedTuple):
    """The examples, measured as the candidates will be."""

    areas: np.ndarray  # on the map
    rim: float  # their mean `_rim_share`
    contrast: np.ndarray  # the mean direction of their `contrasts`

    @classmethod
    def of(cls, appearance: Appearance, tiles: Sequence[TileExamples]) -> Standard:
        areas, rims, directions = [], [], []
        for features, size_hw, examples, _ in tiles:
            cells = appearance.cells(features)
            tile = LikenessMap.of(appearance.likeness(cells), [], size_hw)
            masks = [on_map(each.mask, size_hw) for each in examples]
            areas += [mask.area for mask in masks]
            rims += [_rim_share(tile, mask) for mask in masks]
            directions.append(_unit(contrasts(cells, coverage(masks, MAP_HW))))
        return cls(np.array(areas), float(np.mean(rims)), _unit(np.vstack(directions).mean(axis=0)))


def _rim_share(tile: LikenessMap, mask: Mask) -> float:
    """Return how much of the ground around a mask on the map looks like the examples."""
    window, distances = surroundings(mask, int(_RIM_PX[1]))
    rim = tile.likeness[window.slices][(distances > _RIM_PX[0]) & (distances <= _RIM_PX[1])]
    return float(object_chance(rim).mean()) if rim.size else 0.0


def cues(
    candidates: Sequence[Candidate],
    pooled: np.ndarray,
    contrast: np.ndarray,
    tile: LikenessMap,
    appearance: Appearance,
    standard: Standard,
    earlier: Sequence[Mask],
) -> np.ndarray:
    """Return a row for each candidate, in the order of `WEIGHTS`. The `earlier` masks lie on the map."""
    masks = [each.on_map for each in candidates]
    overlaps = _overlaps([*masks, *earlier])
    all_areas, count = overlaps.diagonal(), len(masks)
    all_ious = overlaps / (all_areas + all_areas[:, None] - overlaps)
    areas, overlaps, ious = all_areas[:count], overlaps[:count, :count], all_ious[:count, :count]
    sam = np.array([each.score for each in candidates]).clip(0, 1)
    insides = [tile.likeness[mask.box_xyxy.slices][mask.crop()] for mask in masks]
    likeness = np.array([inside.mean() for inside in insides]).clip(max=1)
    logs = np.log(standard.areas)
    smallness = (logs.mean() - np.log(areas)).clip(min=0)
    is_object_sized = smallness < np.sqrt(logs.var() + _MIN_VARIANCE)
    holds = (overlaps > _INSIDE * areas) & (ious > 0.2) & (ious < _DIFFERENT)  # the row's holds the column's
    fills_blob, crowding = np.array([tile.likest_blob(mask)[1] for mask in masks]), standard.rim - _USUAL_RIM
    like_a_rejected = _nearest(pooled, appearance.rejected) - _nearest(pooled, appearance.examples)
    found = {
        "constant": np.ones(count),
        "likeness": likeness,
        "peak": np.array([np.quantile(inside, 0.9) for inside in insides]).clip(max=1.3),
        "stands_out": _unit(contrast) @ standard.contrast,
        "like_a_rejected": like_a_rejected.clip(min=0),
        "sureness": sam**4,
        "votes": np.log((ious > _SAME).sum(axis=1)),
        "seconded": (ious * (ious < 1) * sam).max(axis=1),
        "fills_blob": fills_blob,
        "from_blob": np.array([each.is_blob for each in candidates]),
        "smallness": smallness,
        "goes_on": np.array([max(0, _rim_share(tile, mask) - standard.rim) for mask in masks]),
        "holds_another": (holds * (sam * is_object_sized)).max(axis=1),
        "fills_blob_in_crowd": crowding * fills_blob,
        "likeness_in_crowd": crowding * likeness,
        "asked_again": np.full(count, bool(earlier)),
        "left_standing": all_ious[:count, count:].max(axis=1, initial=0),
    }
    return np.column_stack([found[name] for name in WEIGHTS])


def chances(rows: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-rows @ list(WEIGHTS.values())))


def distinct(candidates: Sequence[Candidate], scores: np.ndarray, min_score: float) -> list[int]:
    """Return the positions of the best reading of each object, best first."""
    order = [int(index) for index in np.argsort(-scores) if scores[index] >= min_score]
    areas = (overlaps := _overlaps([candidates[index].on_map for index in order])).diagonal()
    clashes = overlaps > _CLASH * np.minimum(areas, areas[:, None])
    kept: list[int] = []
    for rank in range(len(order)):
        if not clashes[rank, kept].any():
            kept.append(rank)
    return [order[rank] for rank in kept]


def _overlaps(masks: Sequence[Mask]) -> np.ndarray:
    """Count the pixels that each two masks on the map share, (N, N)."""
    from scipy.sparse import csr_array  # it takes a while to load

    pixels = [np.flatnonzero(mask.to_array(MAP_HW)) for mask in masks]
    starts, flat = np.cumsum([0, *map(len, pixels)]), np.concatenate([np.zeros(0, int), *pixels])
    rows = csr_array((np.ones(len(flat), np.float32), flat, starts), shape=(len(masks), np.prod(MAP_HW)))
    return (rows @ rows.T).toarray()


def _nearest(objects: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (_unit(objects) @ _unit(others).T).max(axis=1, initial=-1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)
