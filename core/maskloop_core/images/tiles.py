"""The part of an image that a model is shown."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from maskloop_core.errors import MaskloopError
from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window
from maskloop_core.images.reading import Pixels, content_digest, read_rgb, read_size_hw


def array_size_hw(pixels: Pixels) -> tuple[int, int]:
    """Return the size of an image that a caller gives as an array, or say what is wrong with it."""
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise MaskloopError(f"The image is {pixels.dtype} {pixels.shape}; give uint8 RGB shaped (H, W, 3).")
    return pixels.shape[0], pixels.shape[1]


@dataclass(frozen=True, slots=True)
class ImageArray:
    """An image that has no file, known like the others by its content."""

    digest: str
    pixels: Pixels = field(compare=False, repr=False)

    @classmethod
    def of(cls, pixels: Pixels) -> ImageArray:
        digest = hashlib.sha256(str(array_size_hw(pixels)).encode())
        digest.update(np.ascontiguousarray(pixels).data)
        return cls(digest.hexdigest()[:32], pixels)


@dataclass(frozen=True, slots=True)
class Tile:
    """A window of an image, or all of it, then flipped, then transposed."""

    image: Path | ImageArray
    window: Window | None = None
    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False
    bands: Bands = ()

    @property
    def image_digest(self) -> str:
        return content_digest(self.image, self.bands) if isinstance(self.image, Path) else self.image.digest

    @property
    def size_hw(self) -> tuple[int, int]:
        height, width = self.window.size_hw if self.window else self._image_hw()
        return (width, height) if self.transpose else (height, width)

    def cut(self, window: Window) -> Tile:
        """Return a window of the image. One over all of it shares the whole image's cache entry."""
        return replace(self, window=None if window == Window.whole(self._image_hw()) else window)

    def read(self, at_least_px: int | None = None) -> Pixels:
        """With `at_least_px`, a whole image may come back reduced, though never below that."""
        if isinstance(self.image, Path):
            rgb = read_rgb(self.image, self.window, bands=self.bands, at_least_px=at_least_px)
        else:
            rgb = self.image.pixels[self.window.slices] if self.window else self.image.pixels
        rgb = rgb[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return np.ascontiguousarray(rgb.swapaxes(0, 1) if self.transpose else rgb)

    def _image_hw(self) -> tuple[int, int]:
        return read_size_hw(self.image) if isinstance(self.image, Path) else array_size_hw(self.image.pixels)
