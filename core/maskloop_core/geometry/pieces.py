"""Taking a mask apart, and finding one's way about in it."""

import math

import cv2
import numpy as np

from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window

Point = tuple[float, float]


def large_pieces(mask: Mask, min_area: float, keep_xy: Point | None = None) -> Mask:
    """Drop the pieces below an area, except the one that holds `keep_xy`."""
    if not mask:
        return mask
    x0, y0 = mask.box_xyxy[:2]
    _, ids, stats, _ = cv2.connectedComponentsWithStats(mask.crop().view(np.uint8))
    kept = stats[:, cv2.CC_STAT_AREA] >= min_area
    if keep_xy and mask.contains(*keep_xy):
        kept[ids[int(keep_xy[1] - y0), int(keep_xy[0] - x0)]] = True
    kept[0] = False
    return mask if kept[1:].all() else Mask.from_array(kept[np.asarray(ids, np.int32)], (x0, y0))


def grown(mask: Mask, radius_px: int) -> Mask:
    """Move the outline outwards, or inwards for a negative radius, by a square of that radius."""
    if not mask:
        return mask
    x0, y0, x1, y1 = mask.box_xyxy
    margin = max(radius_px, 1)
    window = Window(x0 - margin, y0 - margin, x1 + margin, y1 + margin)
    square = np.ones((2 * abs(radius_px) + 1,) * 2, np.uint8)
    morph = cv2.dilate if radius_px > 0 else cv2.erode
    return Mask.from_array(morph(mask.within(window).view(np.uint8), square), window[:2])


def innermost_xy(mask: Mask) -> Point:
    """Return the centre of the pixel that lies furthest from the outline."""
    depth = cv2.distanceTransform(np.pad(mask.crop(), 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    row, column = divmod(int(depth.argmax()), depth.shape[1])
    return mask.box_xyxy.x0 + column + 0.5, mask.box_xyxy.y0 + row + 0.5


def distance_px(mask: Mask, point_xy: Point) -> float:
    """Measure from a point to the mask's nearest pixel."""
    if not mask or mask.contains(*point_xy):
        return 0.0 if mask else math.inf
    outlines, _ = cv2.findContours(mask.crop().view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    edge_xy = np.concatenate(outlines)[:, 0] + np.add(mask.box_xyxy[:2], 0.5)
    return float(np.hypot(*(edge_xy - point_xy).T).min())


def cut(mask: Mask, start_xy: Point, end_xy: Point) -> tuple[Mask, Mask]:
    """Part a mask along a stroke, and return its two sides. One is empty if the stroke misses the mask.

    A leaf that curls across the stroke's line, beyond its ends, stays with its plant.
    """
    if not mask:
        return mask, mask
    pixels, origin = mask.crop(), mask.box_xyxy[:2]
    (x0, y0), (x1, y1) = np.subtract([start_xy, end_xy], origin) - 0.5
    stroke = np.zeros(pixels.shape, np.uint8)
    cv2.line(stroke, (round(x0), round(y0)), (round(x1), round(y1)), [1], lineType=cv2.LINE_4)
    if not stroke[pixels].any():
        return mask, EMPTY_MASK

    def is_left(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (x - x0) * (y1 - y0) > (y - y0) * (x1 - x0)

    _, ids, _, centres = cv2.connectedComponentsWithStats((pixels & (stroke == 0)).view(np.uint8))
    by_line = is_left(np.arange(pixels.shape[1]), np.arange(pixels.shape[0])[:, None])
    sides = is_left(*centres.T)
    # A stroke that stops short severs nothing, and is then taken to go on.
    left = np.where(ids > 0, sides[ids], by_line) if len(set(sides[1:])) > 1 else by_line
    return Mask.from_array(pixels & left, origin), Mask.from_array(pixels & ~left, origin)
