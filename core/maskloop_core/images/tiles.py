"""The part of an image that a model is shown."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maskloop_core.geometry.mask import Window
from maskloop_core.images.reading import Pixels, read_rgb


@dataclass(frozen=True, slots=True)
class Tile:
    """A window of an image, or all of it, then flipped, then transposed."""

    path: Path
    window: Window | None = None
    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False

    def read(self, at_least_px: int | None = None) -> Pixels:
        rgb = read_rgb(self.path, self.window, at_least_px=at_least_px)
        rgb = rgb[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return np.ascontiguousarray(rgb.swapaxes(0, 1) if self.transpose else rgb)
