"""Telling a wider view of a scene from the same view with more pixels.

Their sizes in pixels can be equal, but their texture differs. A close-up looks like the labelled images
when it is shrunk to their size; a frame that they were cut from looks like them tile by tile.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from maskloop_core.images import Pixels
from maskloop_core.tiling.grid import grid

GRAIN_PX = 256  # views are compared at no more than this size
_OCTAVES = 5
_SAMPLED_TILES = 9
_FLAT = 0.05  # grey levels; it keeps the logarithm of a blank image finite
_LIGHTING_DISCOUNT = 0.7  # overall contrast says more about the day's light than about the scale


def measure_grain(rgb: Pixels, tile_hw: tuple[int, int]) -> np.ndarray:
    """Return the log of the mean contrast at each octave, in brightness and in colour."""
    height, width = rgb.shape[:2]
    compared_px = min(GRAIN_PX, max(tile_hw) / 2)  # the finest octave is sensor noise and JPEG artefacts
    size_wh = [max(1, round(side * compared_px / max(height, width))) for side in (width, height)]
    level = cv2.cvtColor(cv2.resize(rgb, size_wh, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2YCrCb)
    level = level.astype(np.float32)
    contrast = []
    for _ in range(_OCTAVES):
        coarser = cv2.pyrDown(level)
        luma, red, blue = np.abs(level - cv2.pyrUp(coarser, dstsize=level.shape[1::-1])).mean(axis=(0, 1))
        contrast.append([luma, red + blue])
        level = coarser
    logs = np.log(np.array(contrast, float) + _FLAT)
    return (logs - _LIGHTING_DISCOUNT * logs.mean(axis=0)).ravel()


def likeness_of_tiles(rgb: Pixels, tile_hw: tuple[int, int], grain: Sequence[float]) -> float:
    """Return how many times nearer to `grain` the image's tiles are than the image as a whole."""
    tiles = [rgb[tile.slices] for tile in grid((rgb.shape[0], rgb.shape[1]), tile_hw)]
    filled = [tile for tile in tiles if np.ptp(tile[::16, ::16], axis=(0, 1)).any()] or tiles
    picks = np.unique(np.linspace(0, len(filled) - 1, _SAMPLED_TILES).astype(int))
    of_tiles = np.mean([measure_grain(filled[pick], tile_hw) for pick in picks], axis=0)
    of_whole = measure_grain(rgb, tile_hw)
    return float(np.linalg.norm(of_whole - grain) / (np.linalg.norm(of_tiles - grain) + 1e-6))
