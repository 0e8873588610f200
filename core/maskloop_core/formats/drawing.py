"""The shapes that a labelling tool saved for one image, gathered into objects."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from maskloop_core.dataset import Attributes, Instance, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.fitting import declared_size_hw, fitted
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window
from maskloop_core.geometry.polygons import Ring, rings_to_mask
from maskloop_core.images import MAX_IMAGE_PIXELS, read_size_hw
from maskloop_core.names import class_name


class Drawing:
    """Coordinates are pixels of the size that the tool states, which need not be the image's."""

    def __init__(self, image: Path, height: Any = None, width: Any = None) -> None:
        self.image = image
        self.marks: list[tuple[str, str]] = []  # the class and kind of each shape that encloses nothing
        self._image_hw = read_size_hw(image)
        self.size_hw = declared_size_hw(height, width, self._image_hw)
        self._objects: dict[object, Instance] = {}
        self._ignored = EMPTY_MASK

    def fill(self, outline: ArrayLike, *holes: ArrayLike) -> Mask:
        return rings_to_mask([outline, *holes], self.size_hw)

    def paste(self, png: bytes, origin_xy: tuple[int, int]) -> Mask:
        """Place a bitmap whose object is opaque or, if nothing in it is transparent, not black."""
        with Image.open(io.BytesIO(png), formats=["PNG"]) as patch:
            if patch.width * patch.height > MAX_IMAGE_PIXELS:
                raise MaskloopError(f"a mask has more than {MAX_IMAGE_PIXELS:,} pixels")
            pixels = (
                patch.convert("RGBA").getchannel("A") if patch.has_transparency_data else patch.convert("L")
            )
        return Mask.from_array(np.asarray(pixels), origin_xy).clipped(Window.whole(self.size_hw))

    def add(self, instance: Instance, group: object = None) -> None:
        """Shapes of one class and group are pieces of one object."""
        instance = replace(instance, label=class_name(instance.label))
        key = len(self._objects) if group is None else (instance.label, group)
        self._objects[key] = _joined(self._objects[key], instance) if key in self._objects else instance

    def mark(self, label: object, kind: str) -> None:
        self.marks.append((str(label).strip(), kind))

    def erase(self, hole: Mask) -> None:
        """Cut a hole in what has been drawn so far."""
        self._objects = {key: replace(old, mask=old.mask - hole) for key, old in self._objects.items()}

    def ignore(self, region: Mask) -> None:
        self._ignored |= region

    def sample(self, split: Split | None) -> Sample:
        instances = tuple(self._objects.values())
        sample = Sample(self.image.name, self.image, self._image_hw, instances, split=split)
        if self._ignored:
            known = Mask.filled(Window.whole(self.size_hw)) - self._ignored
            sample = replace(sample, partial=True, labelled_area=known or None)
        return fitted(sample, self.size_hw)


def turned(ring: Ring, radians: float, centre_xy: ArrayLike) -> Ring:
    """Turn clockwise, as seen on the screen."""
    cos, sin = np.cos(radians), np.sin(radians)
    centre = np.asarray(centre_xy, float)
    return (ring - centre) @ np.array([(cos, sin), (-sin, cos)]) + centre


def attributes_of(fields: Mapping[str, Any] | None) -> Attributes:
    """Keep the fields that are filled in. A list or a set of ticked boxes becomes one text."""
    values = {str(name): _plain(value) for name, value in (fields or {}).items()}
    return tuple((name, value) for name, value in values.items() if value is not None and value != "")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        value = [key if entry is True else f"{key}: {entry}" for key, entry in value.items() if entry]
    if isinstance(value, list):
        return "; ".join(map(str, value))
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if isinstance(value, int | float | None) else str(value).strip()


def _joined(first: Instance, second: Instance) -> Instance:
    attributes = tuple(dict([*first.attributes, *second.attributes]).items())
    if first.box_only != second.box_only:  # a box grouped with an outline only frames it
        return replace(second if first.box_only else first, attributes=attributes)
    return replace(first, mask=first.mask | second.mask, attributes=attributes)
