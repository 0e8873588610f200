"""From SAM2's 256x256 logits to a clean mask in image pixels, touching only the object's own box."""

import cv2
import numpy as np

from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_models.sam2.records import LOGIT_GRID, Prompt

# A piece or hole is noise if it is below both of these.
NOISE_LOGITS = 32
NOISE_SHARE_OF_LARGEST_PIECE = 0.05


def logits_to_mask(
    logits: np.ndarray, origin_xy: tuple[int, int], size_hw: tuple[int, int], prompt: Prompt
) -> Mask:
    """Take a float32 part of the logit grid, whose corner lies at `origin_xy` on that grid."""
    logits, origin = _trimmed(logits, np.array(origin_xy))
    if not logits.size:
        return EMPTY_MASK
    scale_xy = np.array(size_hw[::-1]) / LOGIT_GRID
    clicks_xy = np.reshape(prompt.points_xy, (-1, 2)) / scale_xy - origin
    logits, origin = _trimmed(_without_noise(logits, clicks_xy), origin)
    return _enlarged(logits, origin, scale_xy)


def _trimmed(logits: np.ndarray, origin_xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the positive logits and the ring around them that interpolation reads."""
    x, y, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
    if not width:
        return logits[:0], origin_xy
    x0, y0 = max(x - 1, 0), max(y - 1, 0)
    return logits[y0 : y + height + 1, x0 : x + width + 1], origin_xy + np.array([x0, y0])


def _without_noise(logits: np.ndarray, clicks_xy: np.ndarray) -> np.ndarray:
    """Remove specks and fill pinholes, except those that were clicked on."""
    clicks_xy = clicks_xy[((clicks_xy >= 0) & (clicks_xy < logits.shape[::-1])).all(axis=1)]
    columns, rows = clicks_xy.astype(int).T
    pieces, piece_areas = _regions(logits > 0)
    limit = min(NOISE_LOGITS, NOISE_SHARE_OF_LARGEST_PIECE * piece_areas[1:].max())
    is_speck = piece_areas < limit
    is_speck[0] = is_speck[pieces[rows, columns]] = False
    gaps, gap_areas = _regions(logits <= 0)
    is_pinhole = gap_areas < limit
    is_pinhole[0] = is_pinhole[gaps[rows, columns]] = False
    is_pinhole[gaps[[0, -1]]] = is_pinhole[gaps[:, [0, -1]]] = False  # open to the outside
    cleaned = logits.copy()
    cleaned[is_speck.take(pieces)], cleaned[is_pinhole.take(gaps)] = -1, 1
    return cleaned


def _regions(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's region, where 0 means none, and each region's area."""
    _, ids, stats, _ = cv2.connectedComponentsWithStats(pixels.view(np.uint8), connectivity=8)
    return ids, stats[:, cv2.CC_STAT_AREA]


def _enlarged(logits: np.ndarray, origin_xy: np.ndarray, scale_xy: np.ndarray) -> Mask:
    """Threshold the bilinear enlargement of the logits, by finding where each row of pixels crosses zero."""
    left, top = np.rint(origin_xy * scale_xy).astype(int).tolist()
    right, bottom = np.rint((origin_xy + logits.shape[::-1]) * scale_xy).astype(int).tolist()
    height, width = bottom - top, right - left
    # The border repeats, as interpolation needs, and then turns negative, so that every run ends.
    logits = cv2.copyMakeBorder(logits, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    logits = cv2.copyMakeBorder(logits, 0, 0, 1, 1, cv2.BORDER_CONSTANT, value=[-1])
    y = (np.arange(top, bottom) + 0.5) / scale_xy[1] - origin_xy[1] + 0.5
    above = np.clip(y.astype(int), 0, len(logits) - 2)
    tall = logits[above] + np.diff(logits, axis=0)[above] * (y - above).astype(np.float32)[:, None]

    rows, columns = np.divmod(np.flatnonzero(np.diff(tall > 0, axis=1)), tall.shape[1] - 1)
    before, after = tall[rows, columns], tall[rows, columns + 1]
    x = (columns + before / (before - after) - 1.5 + origin_xy[0]) * scale_xy[0]
    flips = rows * width + np.clip(np.ceil(x - 0.5).astype(int) - left, 0, width)
    runs = np.diff(flips, prepend=0, append=height * width)
    return Mask.from_array(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width), (left, top))
