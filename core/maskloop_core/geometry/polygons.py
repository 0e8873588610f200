"""Masks to polygons and back.

A ring is one closed polygon, (N, 2) in x, y. It follows pixel edges, so pixel (x, y) is inside when its
centre (x + 0.5, y + 0.5) is. Pieces and holes hang together by bridges that are walked once each way.
"""

from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.rle import bounds_to_mask, enumerate_repeats

Ring = NDArray[np.float64]

MAX_CROSSINGS = 10_000_000  # of one outline with the pixel rows
_BRIDGE_CANDIDATES = 2048  # keeps the search for short bridges linear in the number of pieces
_PIXEL_CORNERS = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])  # in the order OpenCV walks round a piece
# The corner by which the outline leaves a pixel, and enters the next, for a step of [dy + 1, dx + 1].
_EXIT_CORNER = np.array([(0, 3, 3), (0, 0, 2), (1, 1, 2)])
_ENTRY_CORNER = np.array([(2, 2, 1), (3, 0, 1), (3, 0, 0)])


def mask_to_ring(mask: Mask, tolerance_px: float = 0.0, *, inset_px: float = 0.0) -> Ring:
    """Outline a mask, exactly or with fewer points that stray by about `tolerance_px`.

    Pieces and holes that are thinner than the tolerance get a finer one, so none disappears.
    `inset_px` moves an exact outline inwards, for consumers that truncate coordinates to pixel indices.
    """
    if not mask:
        return np.empty((0, 2))
    contours, _ = cv2.findContours(mask.crop().view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    walks = (_walk_pixel_edges(np.asarray(contour[:, 0], np.int32)) for contour in contours)
    loops = [_simplified(walk, tolerance_px) if tolerance_px else _turns(walk, inset_px) for walk in walks]
    return _bridged(loops) + mask.box_xyxy[:2]


def ring_to_mask(ring: ArrayLike, size_hw: tuple[int, int]) -> Mask:
    """Fill a ring by the even-odd rule, under which a bridge cancels itself. What lies outside is cut off."""
    height, width = size_hw
    points = np.asarray(ring, np.float64).reshape(-1, 2)
    if len(points) < 3:
        return EMPTY_MASK
    if not (np.abs(points) < 1e12).all():
        raise MaskloopError("a polygon has a coordinate that is not a usable number")
    # Taking every edge downwards makes both passes over a bridge round alike.
    following = _rotated(points, 1)
    downwards = (points[:, 1] <= following[:, 1])[:, None]
    (x0, y0), (x1, y1) = np.where(downwards, points, following).T, np.where(downwards, following, points).T
    first_row = _first_pixel_from(y0, height)
    row_counts = _first_pixel_from(y1, height) - first_row
    if row_counts.sum() > MAX_CROSSINGS:
        raise MaskloopError(f"a polygon crosses the pixel rows more than {MAX_CROSSINGS:,} times")
    edge, nth = enumerate_repeats(row_counts)
    rows = first_row[edge] + nth
    xs = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    return bounds_to_mask(np.sort(rows * width + _first_pixel_from(xs, width)), size_hw)


def rings_to_mask(rings: Iterable[ArrayLike], size_hw: tuple[int, int]) -> Mask:
    """Fill outlines together with their holes, by bridging each to the first."""
    loops = [loop for ring in rings if len(loop := np.asarray(ring, np.float64).reshape(-1, 2)) > 2]
    walk = [part for loop in loops for part in (loop, loop[:1], loops[0][:1])]
    return ring_to_mask(np.concatenate(walk), size_hw) if walk else EMPTY_MASK


def is_rectangle(ring: Ring, tolerance: float) -> bool:
    """Its diagonals have one middle and one length, to within `tolerance` of that length."""
    corners = ring[:-1] if len(ring) == 5 and (ring[0] == ring[-1]).all() else ring
    if len(corners) != 4:
        return False
    a, b, c, d = corners
    first, second, offset = np.linalg.norm([c - a, d - b, a + c - b - d], axis=1)
    return bool(max(abs(first - second), offset) <= tolerance * first)


def box_to_ring(x0: float, y0: float, x1: float, y1: float) -> Ring:
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], np.float64)


def ellipse_to_ring(radius_x: float, radius_y: float) -> Ring:
    """Outline an upright ellipse about the origin."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.column_stack([radius_x * np.cos(angles), radius_y * np.sin(angles)])


def _first_pixel_from(coordinates: NDArray[np.float64], limit: int) -> NDArray[np.int64]:
    """Index the first pixel whose centre lies at or after each coordinate."""
    return np.minimum(np.maximum(np.ceil(coordinates - 0.5), 0), limit).astype(np.int64)


def _rotated(array: NDArray, steps: int) -> NDArray:
    """Start a cycle `steps` later. On short arrays this is several times faster than np.roll."""
    return np.concatenate([array[steps:], array[:steps]])


def _walk_pixel_edges(pixels_xy: NDArray[np.int32]) -> NDArray[np.int64]:
    """Turn OpenCV's chain of border pixels into the chain of their outer corners, one pixel edge a step."""
    if len(pixels_xy) == 1:
        return pixels_xy + _PIXEL_CORNERS
    dx, dy = (_rotated(pixels_xy, 1) - pixels_xy + 1).T
    entry = _rotated(_ENTRY_CORNER[dy, dx], -1)
    pixel, nth = enumerate_repeats((_EXIT_CORNER[dy, dx] - entry - 1) % 4 + 1)
    return pixels_xy[pixel] + _PIXEL_CORNERS[(entry[pixel] + nth) % 4]


def _turns(walk: NDArray[np.int64], inset_px: float) -> Ring:
    leaving = _rotated(walk, 1) - walk
    arriving = _rotated(leaving, -1)
    turning = leaving[:, 0] != arriving[:, 0]
    inwards = (leaving + arriving)[turning, ::-1] * (1.0, -1.0)
    return walk[turning] + inset_px * inwards


def _simplified(walk: NDArray[np.int64], tolerance_px: float) -> Ring:
    # The midpoints of the pixel edges lie on the smooth outline; their corners zigzag about it.
    midpoints = (walk + _rotated(walk, 1)).astype(np.float32) / 2
    half_thickness_px = cv2.contourArea(midpoints) / len(walk)
    kept = cv2.approxPolyDP(midpoints, min(tolerance_px, half_thickness_px / 2), closed=True)
    return kept[:, 0].astype(np.float64)


def _bridged(loops: list[Ring]) -> Ring:
    """Join each loop to a near vertex of a longer one, and walk the resulting tree."""
    if len(loops) == 1:
        return loops[0]
    loops = sorted(loops, key=len, reverse=True)
    vertices = np.concatenate(loops)
    starts = np.cumsum([0, *map(len, loops)]).tolist()
    entries = [0] * len(loops)
    branches = defaultdict(list)  # vertex -> the loops that hang from it
    for index, loop in enumerate(loops[1:], start=1):
        stride = starts[index] // _BRIDGE_CANDIDATES + 1
        candidates = vertices[: starts[index] : stride]
        entry = _nearest(loop, candidates[_nearest(candidates, loop.mean(axis=0))])
        entries[index] = starts[index] + entry
        branches[_nearest(candidates, loop[entry]) * stride].append(index)

    order, pending = [], list(range(starts[1]))[::-1]
    while pending:
        order.append(vertex := pending.pop())
        for index in branches.pop(vertex, ()):
            entry = entries[index]
            detour = [*range(entry, starts[index + 1]), *range(starts[index], entry + 1), vertex]
            pending += reversed(detour)
    return vertices[order]


def _nearest(points: Ring, target: Ring) -> int:
    return int(((points[:, 0] - target[0]) ** 2 + (points[:, 1] - target[1]) ** 2).argmin())
