"""Moving a mask to a larger or smaller copy of its image."""

import numpy as np

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask


def rescaled(mask: Mask, from_hw: tuple[int, int], to_hw: tuple[int, int]) -> Mask:
    """Resample a label, unless the frames differ in shape: then one is not a copy of the other."""
    (from_h, from_w), (to_h, to_w) = from_hw, to_hw
    if abs(from_h * to_w - from_w * to_h) > max(from_h + from_w, to_h + to_w):  # a pixel's rounding
        raise MaskloopError(f"it was labelled at {from_w}x{from_h} pixels, but the image is {to_w}x{to_h}")
    return resampled(mask, from_hw, to_hw)


def resampled(mask: Mask, from_hw: tuple[int, int], to_hw: tuple[int, int]) -> Mask:
    """Give each pixel of the new frame the value under its centre."""
    if from_hw == to_hw:
        return mask
    (from_h, from_w), (to_h, to_w) = from_hw, to_hw
    source_ys = ((np.arange(to_h) + 0.5) * from_h / to_h).astype(int) - mask.box_xyxy.y0
    source_xs = ((np.arange(to_w) + 0.5) * from_w / to_w).astype(int) - mask.box_xyxy.x0
    y0, y1 = np.searchsorted(source_ys, (0, mask.box_xyxy.size_hw[0])).tolist()
    x0, x1 = np.searchsorted(source_xs, (0, mask.box_xyxy.size_hw[1])).tolist()
    return Mask.from_array(mask.crop()[source_ys[y0:y1]][:, source_xs[x0:x1]], (x0, y0))
