"""Masks as runs of pixels, the form that scan conversion and both run-length codecs share.

A frame is read line by line as one long strip. `bounds` are the positions on that strip, ascending, at
which the mask alternately starts and stops. No function here allocates more than the mask's box.
"""

import numpy as np
from numpy.typing import NDArray

from maskloop_core.geometry.mask import EMPTY_MASK, Mask

Bounds = NDArray[np.int64]


def mask_to_bounds(mask: Mask, size_hw: tuple[int, int], *, by_column: bool = False) -> Bounds:
    """Return strictly ascending bounds. The mask must lie inside the frame."""
    if not mask:
        return np.empty(0, np.int64)
    crop, (x0, y0, _, _) = mask.crop(), mask.box_xyxy
    height, width = crop.shape
    padded = np.zeros((height + 2, width + 2), bool)
    padded[1:-1, 1:-1] = crop
    if by_column:
        ys, xs = np.divmod(np.flatnonzero(padded[1:, 1:-1] != padded[:-1, 1:-1]), width)
        bounds = np.sort((xs + x0) * size_hw[0] + ys + y0)
    else:
        ys, xs = np.divmod(np.flatnonzero(padded[1:-1, 1:] != padded[1:-1, :-1]), width + 1)
        bounds = (ys + y0) * size_hw[1] + xs + x0
    # A run that ends one line and a run that begins the next are one run.
    touching = np.flatnonzero(bounds[1:] == bounds[:-1])
    return np.delete(bounds, np.concatenate([touching, touching + 1])) if touching.size else bounds


def bounds_to_mask(bounds: Bounds, size_hw: tuple[int, int], *, by_column: bool = False) -> Mask:
    """Take an even number of bounds. Runs may be empty, and may wrap from one line to the next."""
    pairs = bounds.reshape(-1, 2)
    runs = pairs[pairs[:, 0] < pairs[:, 1]]
    if not runs.size:
        return EMPTY_MASK
    line_length = size_hw[0] if by_column else size_hw[1]
    lines, offsets = np.divmod(runs - (0, 1), line_length)  # of each run's first and last pixel
    wraps = (lines[:, 0] != lines[:, 1]).any()
    start, stop = (0, line_length) if wraps else (int(offsets.min()), int(offsets.max()) + 1)
    first_line, line_count = int(lines[0, 0]), int(lines[-1, 1] - lines[0, 0]) + 1

    cuts = np.empty(runs.size + 2, np.int64)
    cuts[0], cuts[-1] = 0, line_count * (stop - start)
    cuts[1:-1] = ((lines - first_line) * (stop - start) + offsets + (-start, 1 - start)).ravel()
    inside = np.zeros(runs.size + 1, bool)
    inside[1::2] = True
    crop = np.repeat(inside, cuts[1:] - cuts[:-1]).reshape(line_count, -1)
    if by_column:
        return Mask.from_array(crop.T, (first_line, start))
    return Mask.from_array(crop, (start, first_line))


def enumerate_repeats(counts: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Repeat each index by its count, and number the repeats: [2, 0, 1] gives [0, 0, 2] and [0, 1, 0]."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]
