"""A binary mask that costs memory in proportion to its outline, not to its image."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Window(NamedTuple):
    """A rectangle of whole pixels. Pixel (x, y) covers [x, x + 1) by [y, y + 1); x1 and y1 are outside."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def whole(cls, size_hw: tuple[int, int]) -> Window:
        return cls(0, 0, size_hw[1], size_hw[0])

    @property
    def size_hw(self) -> tuple[int, int]:
        return self.y1 - self.y0, self.x1 - self.x0

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows, then columns, for indexing an array."""
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    @property
    def centre_xy(self) -> tuple[float, float]:
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2

    def holds(self, x: float, y: float) -> bool:
        return self.x0 <= x < self.x1 and self.y0 <= y < self.y1

    def grown(self, margin_px: int) -> Window:
        return Window(self.x0 - margin_px, self.y0 - margin_px, self.x1 + margin_px, self.y1 + margin_px)

    def shifted(self, dx: int, dy: int) -> Window:
        return Window(self.x0 + dx, self.y0 + dy, self.x1 + dx, self.y1 + dy)

    def intersection(self, other: Window) -> Window | None:
        x0, y0 = max(self.x0, other.x0), max(self.y0, other.y0)
        x1, y1 = min(self.x1, other.x1), min(self.y1, other.y1)
        return Window(x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


@dataclass(frozen=True, slots=True)
class Mask:
    """The pixels of one object, in upright image coordinates. A mask without pixels is false."""

    box_xyxy: Window  # the minimum bounding box
    area: int
    _bits: bytes = field(repr=False)  # the box's pixels, row by row, packed and deflated

    @classmethod
    def from_array(cls, pixels: NDArray[np.generic], origin_xy: tuple[int, int] = (0, 0)) -> Mask:
        """Take the non-zero pixels of an (H, W) array whose top left corner lies at `origin_xy`."""
        rows = np.flatnonzero(pixels.any(axis=1))
        if not rows.size:
            return EMPTY_MASK
        columns = np.flatnonzero(pixels[rows[0] : rows[-1] + 1].any(axis=0))
        box = Window(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
        crop = pixels[box.slices].astype(bool, copy=False)
        bits = zlib.compress(np.packbits(crop).tobytes(), level=1)
        return cls(box.shifted(*origin_xy), int(np.count_nonzero(crop)), bits)

    @classmethod
    def filled(cls, box_xyxy: Window) -> Mask:
        return cls.from_array(np.ones(box_xyxy.size_hw, bool), box_xyxy[:2])

    def __bool__(self) -> bool:
        return self.area > 0

    def crop(self) -> NDArray[np.bool_]:
        """Return the pixels inside the minimum bounding box."""
        height, width = self.box_xyxy.size_hw
        packed = np.frombuffer(zlib.decompress(self._bits), np.uint8)
        return np.unpackbits(packed, count=height * width).view(bool).reshape(height, width)

    def within(self, window: Window) -> NDArray[np.bool_]:
        """Return the pixels inside any window, as an array of that window's size."""
        pixels = np.zeros(window.size_hw, bool)
        if shared := self.box_xyxy.intersection(window):
            source = shared.shifted(-self.box_xyxy.x0, -self.box_xyxy.y0)
            pixels[shared.shifted(-window.x0, -window.y0).slices] = self.crop()[source.slices]
        return pixels

    def to_array(self, size_hw: tuple[int, int]) -> NDArray[np.bool_]:
        return self.within(Window.whole(size_hw))

    def shifted(self, dx: int, dy: int) -> Mask:
        return Mask(self.box_xyxy.shifted(dx, dy), self.area, self._bits) if self else self

    def clipped(self, window: Window) -> Mask:
        """Return the part inside `window`, still in image coordinates."""
        shared = self.box_xyxy.intersection(window)
        if shared == self.box_xyxy:
            return self
        return Mask.from_array(self.within(shared), shared[:2]) if shared else EMPTY_MASK

    def contains(self, x: float, y: float) -> bool:
        box = self.box_xyxy
        return box.holds(x, y) and bool(self.crop()[int(y - box.y0), int(x - box.x0)])

    def overlap(self, other: Mask) -> int:
        """Count the pixels that both masks hold."""
        shared = self.box_xyxy.intersection(other.box_xyxy)
        return int(np.count_nonzero(self.within(shared) & other.within(shared))) if shared else 0

    def iou(self, other: Mask) -> float:
        both = self.overlap(other)
        return both / (self.area + other.area - both) if both else 0.0

    def __or__(self, other: Mask) -> Mask:
        if not (self and other):
            return self or other
        a, b = self.box_xyxy, other.box_xyxy
        hull = Window(min(a.x0, b.x0), min(a.y0, b.y0), max(a.x1, b.x1), max(a.y1, b.y1))
        return Mask.from_array(self.within(hull) | other.within(hull), hull[:2])

    def __and__(self, other: Mask) -> Mask:
        shared = self.box_xyxy.intersection(other.box_xyxy)
        return (
            Mask.from_array(self.within(shared) & other.within(shared), shared[:2]) if shared else EMPTY_MASK
        )

    def __sub__(self, other: Mask) -> Mask:
        if not self.box_xyxy.intersection(other.box_xyxy):
            return self
        return Mask.from_array(self.crop() & ~other.within(self.box_xyxy), self.box_xyxy[:2])


EMPTY_MASK = Mask(Window(0, 0, 0, 0), 0, zlib.compress(b""))
