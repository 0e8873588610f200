"""Where the simulated labeller's pointer goes."""

import math

import numpy as np

from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.pieces import Point, innermost_xy
from maskloop_models.sam2.clicker import with_next_click

_BOX_ERROR = 0.03  # of the box's size: the standard deviation of each edge
_CUT_OFF_PERCENT = 2  # of the object, which a cut may lose


def inside(mask: Mask, rng: np.random.Generator | None) -> Point:
    """Aim as stock SAM2's labeller does: at the very middle or, with `rng`, anywhere well inside."""
    return with_next_click(None, mask, EMPTY_MASK, rng).points_xy[0]


def box(mask: Mask, rng: np.random.Generator) -> tuple[Point, Point]:
    size_wh = mask.box_xyxy.size_hw[::-1]
    corners = np.reshape(mask.box_xyxy, (2, 2)) + rng.normal(0, _BOX_ERROR, (2, 2)) * size_wh
    start, end = map(tuple, corners.tolist())
    return start, end


def stroke(true: Mask, region: Mask) -> tuple[Point, Point] | None:
    """Draw along the object's edge, across the way to the middle of what the region has too much."""
    if not (excess := region - true):
        return None
    pixels_xy = np.argwhere(true.crop())[:, ::-1] + true.box_xyxy[:2] + 0.5
    centre_xy = pixels_xy.mean(axis=0)
    angle = math.atan2(*(innermost_xy(excess) - centre_xy)[::-1])
    outwards, along = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    edge_xy = centre_xy + outwards * np.percentile((pixels_xy - centre_xy) @ outwards, 100 - _CUT_OFF_PERCENT)
    reach = along * math.hypot(*region.box_xyxy.size_hw) / 2
    return tuple((edge_xy - reach).tolist()), tuple((edge_xy + reach).tolist())
