"""The chance that a candidate is one whole object of the examples' kind, by logistic regression."""

from collections.abc import Sequence

import numpy as np

from maskloop_core.geometry.mask import Mask
from maskloop_models.similarity.appearance import Appearance, object_chance
from maskloop_models.similarity.candidates import MAP_HW, Candidate, LikenessMap, surroundings

# Each cue's weight in the log-odds. `python -m benchmarks.find_similar weights` fits them.
WEIGHTS = {
    "constant": -4.1,
    "likeness": 3.3,  # of its cells
    "like_an_example": 0.1,  # the cosine to the nearest one
    "like_a_rejected": -1.6,  # how much nearer that is to a rejected object
    "sureness": 3.0,  # SAM2's
    "votes": 0.3,  # the log of how many prompts gave this outline
    "fills_blob": 2.2,
    "from_blob": -2.2,
    "smallness": -1.2,  # in the examples' standard deviations
    "goes_on": -3.1,  # more look-alike cells surround it than surround the examples
    "in_another": -0.4,
    "holds_another": -0.6,
    "asked_again": -1.8,  # an earlier search has shown the likeliest objects already
    "left_standing": 3.3,  # its IoU with one of those, which the user has not deleted
}
_RIM_PX = (1.5, 5)  # on the map
_MIN_VARIANCE = 0.15  # of the log of the area: a few examples can be alike by chance
_SAME, _DIFFERENT = 0.7, 0.6  # IoU
_INSIDE, _CLASH = 0.8, 0.4  # of the smaller mask


def rim_share(tile: LikenessMap, mask: Mask) -> float:
    """Return how much of the ground around a mask on the map looks like the examples."""
    window, distances = surroundings(mask, int(_RIM_PX[1]))
    rim = tile.likeness[window.slices][(distances > _RIM_PX[0]) & (distances <= _RIM_PX[1])]
    return float(object_chance(rim).mean()) if rim.size else 0.0


def cues(
    candidates: Sequence[Candidate],
    pooled: np.ndarray,
    tile: LikenessMap,
    appearance: Appearance,
    example_areas: np.ndarray,
    example_rim: float,
    earlier: Sequence[Mask],
) -> np.ndarray:
    """Return a row for each candidate, in the order of `WEIGHTS`. The `earlier` masks lie on the map."""
    masks = [each.on_map for each in candidates]
    overlaps = _overlaps([*masks, *earlier])
    all_areas, count = overlaps.diagonal(), len(masks)
    all_ious = overlaps / (all_areas + all_areas[:, None] - overlaps)
    areas, overlaps, ious = all_areas[:count], overlaps[:count, :count], all_ious[:count, :count]
    sam = np.array([each.score for each in candidates]).clip(0, 1)
    likeness = np.array([tile.likeness[mask.box_xyxy.slices][mask.crop()].mean() for mask in masks]).clip(
        max=1
    )
    logs = np.log(example_areas)
    size = (np.log(areas) - logs.mean()) / np.sqrt(logs.var() + _MIN_VARIANCE)
    lies_in = (overlaps > _INSIDE * areas[:, None]) & (ious < _DIFFERENT)  # the row's in the column's
    like_an_example = _nearest(pooled, appearance.examples)
    found = {
        "constant": np.ones(len(masks)),
        "likeness": likeness,
        "like_an_example": like_an_example,
        "like_a_rejected": (_nearest(pooled, appearance.rejected) - like_an_example).clip(min=0),
        "sureness": sam**4,
        "votes": np.log((ious > _SAME).sum(axis=1)),
        "fills_blob": np.array([tile.likest_blob(mask)[1] for mask in masks]),
        "from_blob": np.array([each.is_blob for each in candidates]),
        "smallness": (-size).clip(min=0),
        "goes_on": np.array([max(0, rim_share(tile, mask) - example_rim) for mask in masks]),
        "in_another": (lies_in * (sam * object_chance(likeness) * (size < 2))).max(axis=1),
        "holds_another": ((lies_in.T & (ious > 0.2)) * (sam * (size > -1))).max(axis=1),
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
    a, b = (each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-6) for each in (objects, others))
    return (a @ b.T).max(axis=1, initial=-1)
