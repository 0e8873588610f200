"""Moving labels onto the upright image from the frame that they were drawn in."""

from dataclasses import replace
from typing import Any

from PIL import ExifTags

from maskloop_core.dataset import Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rescaling import rescaled
from maskloop_core.images import MAX_IMAGE_PIXELS, open_photo

# For each EXIF quarter turn: whether the transposed pixels are then mirrored in x, and in y.
_MIRRORS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def declared_size_hw(height: Any, width: Any, actual_hw: tuple[int, int]) -> tuple[int, int]:
    """Return the size that a label file states, or the image's own if it states none."""
    size_hw = int(float(height or 0)) or actual_hw[0], int(float(width or 0)) or actual_hw[1]
    if size_hw != actual_hw and (min(size_hw) < 1 or size_hw[0] * size_hw[1] > MAX_IMAGE_PIXELS):
        raise MaskloopError(f"it claims a size of {size_hw[1]}x{size_hw[0]} pixels")
    return size_hw


def fitted(sample: Sample, drawn_hw: tuple[int, int]) -> Sample:
    """The frame may be a scaled copy, or the stored pixels of a photograph whose orientation was ignored."""
    if drawn_hw == sample.size_hw:
        return sample
    rescaled_hw, mirrors = sample.size_hw, None
    if (drawn_hw[0] > drawn_hw[1]) != (sample.size_hw[0] > sample.size_hw[1]):
        with open_photo(sample.path) as image:
            if mirrors := _MIRRORS.get(image.getexif().get(ExifTags.Base.Orientation, 1)):
                rescaled_hw = sample.size_hw[::-1]

    def moved(mask: Mask) -> Mask:
        mask = rescaled(mask, drawn_hw, rescaled_hw)
        return _turned(mask, *mirrors, sample.size_hw) if mirrors else mask

    return replace(
        sample,
        instances=tuple(replace(instance, mask=moved(instance.mask)) for instance in sample.instances),
        labelled_area=moved(sample.labelled_area) if sample.labelled_area else None,
    )


def _turned(mask: Mask, mirror_x: bool, mirror_y: bool, size_hw: tuple[int, int]) -> Mask:
    y0, x0, y1, x1 = mask.box_xyxy
    crop = mask.crop().T[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
    return Mask.from_array(crop, (size_hw[1] - x1 if mirror_x else x0, size_hw[0] - y1 if mirror_y else y0))
