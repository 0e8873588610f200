"""Images whose pixel values are classes or objects, taken apart into masks."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rle import bounds_to_mask

MAX_OBJECTS = 65_535  # in one image
_MAX_FRAMES = 256  # how often the boxes of an image's values may cover it, which bounds the work


def masks_by_value(values: NDArray[np.integer]) -> Iterator[tuple[int, Mask]]:
    """Yield each non-zero value in ascending order with its mask, with one pass over the frame in all."""
    height, width = values.shape
    changes = np.ones(values.shape, bool)
    changes[:, 1:] = values[:, 1:] != values[:, :-1]
    starts = np.flatnonzero(changes)
    run_values = values.ravel()[starts]
    order = np.argsort(run_values, kind="stable")
    runs = np.column_stack([starts, np.append(starts[1:], values.size)])[order]
    present, firsts = np.unique(run_values[order], return_index=True)
    box_heights, box_widths = (
        np.maximum.reduceat(along, firsts) - np.minimum.reduceat(along, firsts) + 1
        for along in np.divmod(runs[:, 0], width)
    )
    if len(present) > MAX_OBJECTS + 1 or (box_heights * box_widths).sum() > _MAX_FRAMES * values.size:
        raise MaskloopError(
            f"its mask has {len(present):,} values, as after smoothing or JPEG; save it as exact PNG"
        )
    for value, bounds in zip(present.tolist(), np.split(runs, firsts[1:]), strict=True):
        if value:
            yield value, bounds_to_mask(bounds, (height, width))


def patches(mask: Mask) -> list[Mask]:
    """Split a mask into its connected parts."""
    if not mask:
        return []
    count, numbers = cv2.connectedComponents(mask.crop().view(np.uint8))
    if count > MAX_OBJECTS:
        raise MaskloopError(f"its mask has more than {MAX_OBJECTS:,} separate patches")
    return [patch.shifted(*mask.box_xyxy[:2]) for _, patch in masks_by_value(np.asarray(numbers, np.int32))]


def objects_of(
    classes: NDArray[np.integer], objects: NDArray[np.integer] | None
) -> Iterator[tuple[int, Mask]]:
    """Yield each object's class value and mask. Pixels in no object form one for each connected patch."""
    if objects is not None:
        if objects.shape != classes.shape:
            raise MaskloopError("its class mask and object mask differ in size")
        for _, mask in masks_by_value(np.where(classes > 0, objects, 0)):
            yield int(np.bincount(classes[mask.box_xyxy.slices][mask.crop()]).argmax()), mask
        classes = np.where(objects > 0, 0, classes)
    for value, mask in masks_by_value(classes):
        yield from ((value, patch) for patch in patches(mask))
