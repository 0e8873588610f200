"""An object's length, width and perimeter."""

import cv2
import numpy as np

from maskloop_core.geometry.mask import Mask, Window

EDGE_PX = 2  # an outline drawn along the edge of an image ends within this distance of it
_PIXEL_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.int32)
_SQUARE = np.eye(2)


def contours(mask: Mask, *, holes: bool = False) -> list[np.ndarray]:
    """Return each piece's border pixels as (N, 2) in x, y, with straight runs left out."""
    mode = cv2.RETR_LIST if holes else cv2.RETR_EXTERNAL
    found, _ = cv2.findContours(mask.crop().view(np.uint8), mode, cv2.CHAIN_APPROX_SIMPLE)
    return [contour[:, 0] + mask.box_xyxy[:2] for contour in found]


def rotated_rectangle(mask: Mask, axes: np.ndarray = _SQUARE) -> tuple[float, float, float, float]:
    """Return the centre's x and y, the length and the width of the smallest rectangle round whole pixels.

    The sides are measured after the 2x2 matrix `axes`, since a raster's pixels need not be square.
    """
    origin = mask.box_xyxy[:2]
    border = (np.concatenate(contours(mask)) - origin).astype(np.int32)
    corners = (cv2.convexHull(border) + _PIXEL_CORNERS).reshape(-1, 2)
    side = _pixel_side(axes)
    centre, sides, _ = cv2.minAreaRect((corners @ axes.T / side).astype(np.float32))
    x, y = (np.linalg.solve(axes / side, centre) + origin).tolist()
    return x, y, max(sides) * side, min(sides) * side


def perimeter(mask: Mask, axes: np.ndarray = _SQUARE) -> float:
    """Return the length of the outer outlines, smoothed: the pixels' stairs would add up to two fifths."""
    length = 0.0
    for contour in contours(mask):
        corners = cv2.approxPolyDP(contour.astype(np.int32), 1, closed=True)[:, 0]
        steps = (corners - np.roll(corners, 1, axis=0)) @ axes.T
        # The contour runs through the pixels' centres, half a pixel inside the outline.
        length += np.linalg.norm(steps, axis=1).sum() + 4 * _pixel_side(axes)
    return float(length)


def touches_edge(mask: Mask, image: Window) -> bool:
    reach = mask.box_xyxy.grown(EDGE_PX)
    return reach.intersection(image) != reach


def _pixel_side(axes: np.ndarray) -> float:
    return float(abs(axes[0, 0] * axes[1, 1] - axes[0, 1] * axes[1, 0]) ** 0.5)
