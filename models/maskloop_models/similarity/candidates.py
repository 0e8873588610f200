"""Outlining whatever looks like the examples, in every way that SAM2 can read it.

A point gives a leaf, its plant and the whole clump, which tells touching objects apart. A connected blob of
look-alike cells is the better prompt for a sprawling object.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.rescaling import resampled
from maskloop_models.encoders import Features
from maskloop_models.sam2 import Decoder, Prompt
from maskloop_models.sam2.records import GRID, LOGIT_GRID

MAP_HW = (LOGIT_GRID, LOGIT_GRID)
_MAP = Window.whole(MAP_HW)
_SQUARE = np.ones((3, 3), np.uint8)
_MIN_SEED_LIKENESS = 0.35
_SEEDS, _SEEDS_PER_OBJECT, _MAX_SEEDS = 60, 1.5, 800
_SURE = 0.6  # SAM2's score for an outline that needs no second point
_BLOB_AREAS = (1 / 6, 8)  # times those of the smallest and the largest example
_SAME_AS_BLOB = 0.75


class Candidate(NamedTuple):
    mask: Mask  # in the tile's pixels
    on_map: Mask
    score: float  # SAM2's
    is_blob: bool = False


@dataclass(frozen=True, slots=True)
class LikenessMap:
    """One tile at the resolution of SAM2's masks."""

    likeness: np.ndarray  # (256, 256)
    free: np.ndarray  # (256, 256): where no example lies
    blob_ids: np.ndarray  # (256, 256): each pixel's connected region of free look-alikes, or 0
    blob_areas: np.ndarray

    @classmethod
    def of(cls, likeness: np.ndarray, taken: Sequence[Mask], size_hw: tuple[int, int]) -> "LikenessMap":
        fine = cv2.resize(likeness, MAP_HW, interpolation=cv2.INTER_CUBIC)
        free = np.ones(MAP_HW, bool)
        for mask in taken:
            _take(free, on_map(mask, size_hw))
        solid = cv2.morphologyEx(((fine > 0.5) & free).view(np.uint8), cv2.MORPH_OPEN, _SQUARE)
        _, ids = cv2.connectedComponents(solid)
        return cls(fine, free, ids, np.bincount(ids.ravel()))

    def likest_blob(self, mask: Mask) -> tuple[int, float]:
        """Return the blob that is most like a mask on the map, and their IoU."""
        ids = self.blob_ids[mask.box_xyxy.slices][mask.crop()]
        shared = np.bincount(ids[ids > 0], minlength=len(self.blob_areas))
        ious = shared / (mask.area + self.blob_areas - shared)
        return int(ious.argmax()), float(ious.max())


def on_map(mask: Mask, size_hw: tuple[int, int]) -> Mask:
    """A mask that falls between the map's pixels becomes the one at its centre."""
    centre = np.divide(mask.box_xyxy.centre_xy, size_hw[::-1]) * LOGIT_GRID
    x, y = centre.clip(0, LOGIT_GRID - 1).astype(int).tolist()
    return resampled(mask, size_hw, MAP_HW) or Mask.filled(Window(x, y, x + 1, y + 1))


def find_candidates(
    decoder: Decoder, features: Features, size_hw: tuple[int, int], tile: LikenessMap, areas: np.ndarray
) -> list[Candidate]:
    """`areas` are those of the examples, in pixels of the map."""
    found = list(_from_points(decoder, features, size_hw, tile, areas))
    outlined = {
        blob for blob, iou in (tile.likest_blob(each.on_map) for each in found) if iou > _SAME_AS_BLOB
    }
    fitting = (tile.blob_areas > _BLOB_AREAS[0] * areas.min()) & (
        tile.blob_areas < _BLOB_AREAS[1] * areas.max()
    )
    blobs = [blob for blob in np.flatnonzero(fitting) if blob and blob not in outlined][:_MAX_SEEDS]
    answers = decoder.decode(features, size_hw, [_prompt(tile.blob_ids == blob, size_hw) for blob in blobs])
    return found + [
        Candidate(mask, on_map(mask, size_hw), each.score, True) for each in answers if (mask := each.mask)
    ]


def redrawn(decoder: Decoder, features: Features, size_hw: tuple[int, int], candidate: Candidate) -> Mask:
    """Where SAM2 is unsure of what a point means, its outline is ragged. With the box it is smooth."""
    (answer,) = decoder.decode(features, size_hw, [_prompt(candidate.on_map.to_array(MAP_HW), size_hw)])
    return answer.mask if answer.mask.iou(candidate.mask) > 0.5 else candidate.mask


def _from_points(
    decoder: Decoder, features: Features, size_hw: tuple[int, int], tile: LikenessMap, areas: np.ndarray
) -> Iterator[Candidate]:
    """Point at the likest place that is not yet outlined, again and again."""
    side = float(np.sqrt(np.median(areas)))
    reach_cells = max(4, 1.3 * np.sqrt(areas.max()) * GRID / LOGIT_GRID)
    # Capped and then blurred, likeness peaks in the middle of an object.
    appeal = cv2.GaussianBlur(tile.likeness.clip(max=0.9) * tile.free, (0, 0), max(1, side / 6)) * tile.free
    objects = tile.blob_areas[1:].sum() / side**2
    for _ in range(min(max(_SEEDS, int(_SEEDS_PER_OBJECT * objects)), _MAX_SEEDS)):
        _, best, _, (x, y) = cv2.minMaxLoc(appeal)
        if best < _MIN_SEED_LIKENESS:
            return
        point_xy = (x + 0.5) * size_hw[1] / LOGIT_GRID, (y + 0.5) * size_hw[0] / LOGIT_GRID
        readings = [
            Candidate(each.mask, on_map(each.mask, size_hw), each.score)
            for each in decoder.readings(features, size_hw, point_xy, reach_cells)
        ]
        yield from readings
        cv2.circle(appeal, (x, y), max(3, int(0.45 * side)), [0], cv2.FILLED)
        if sure := [each for each in readings if each.score > _SURE and each.on_map.area < 2 * areas.max()]:
            _take(appeal, max(sure, key=lambda each: each.score).on_map)


def _prompt(pixels: np.ndarray, size_hw: tuple[int, int]) -> Prompt:
    """Turn a rough mask on the map into its box and a sketch."""
    x, y, width, height = cv2.boundingRect(pixels.view(np.uint8))
    box_xyxy = np.array([x, y, x + width, y + height]) * (size_hw[::-1] * 2) / LOGIT_GRID
    sketch = cv2.resize(pixels.astype(np.float32), (GRID, GRID), interpolation=cv2.INTER_AREA)
    return Prompt(tuple(box_xyxy), sketch=sketch)


def surroundings(mask: Mask, margin: int) -> tuple[Window, np.ndarray]:
    """Return a window of the map around a mask, and each of its pixels' distance from the mask."""
    window = mask.box_xyxy.grown(margin).intersection(_MAP) or _MAP
    return window, cv2.distanceTransform((~mask.within(window)).view(np.uint8), cv2.DIST_L2, 3)


def _take(free: np.ndarray, mask: Mask) -> None:
    window, distances = surroundings(mask, 1)
    free[window.slices][distances < 1.5] = 0
