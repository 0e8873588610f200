"""How a window of an image becomes a network's input. Training and prediction both go through here."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels, read_rgb

SIZE_STEP = 32  # the networks' coarsest stride
SMALLEST_SIDE = 3 * SIZE_STEP  # MSCA's unpadded 3x3 convolution may act at that stride
PADDING_GREY = 114


def fitted_hw(size_hw: tuple[int, int], imgsz: int) -> tuple[int, int]:
    """Scale a size so that its longer side is `imgsz`."""
    height, width = (max(1, round(side * imgsz / max(size_hw))) for side in size_hw)
    return height, width


def padded_hw(size_hw: tuple[int, int]) -> tuple[int, int]:
    height, width = (max(SMALLEST_SIDE, side + -side % SIZE_STEP) for side in size_hw)
    return height, width


def read_fitted(
    image: Path | Pixels, size_hw: tuple[int, int], window: Window, imgsz: int, bands: Bands = ()
) -> Pixels:
    """Return a window of an image whose size is `size_hw`, scaled to `imgsz`."""
    height, width = fitted_hw(window.size_hw, imgsz)
    if isinstance(image, np.ndarray):
        pixels = image[window.slices]
    elif window == Window.whole(size_hw):
        pixels = read_rgb(image, bands=bands, at_least_px=min(height, width))
    else:
        pixels = read_rgb(image, window, bands=bands)
    # Bilinear sampling is several times faster, and skips no pixel down to half size.
    method = cv2.INTER_AREA if pixels.shape[1] > 2 * width else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)


def as_input(fitted: Pixels) -> NDArray[np.float32]:
    """Return (1, 3, H, W) RGB in 0-1, padded at the bottom and right."""
    height, width = fitted.shape[:2]
    batch = np.full((1, 3, *padded_hw((height, width))), PADDING_GREY, np.float32)
    batch[0, :, :height, :width] = cv2.split(fitted)
    batch /= 255
    return batch
