"""One label per pixel. Where objects overlap the smaller wins, so a lesion shows on its leaf."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Window

MAX_CLASSES = 254  # a byte, less the background and the 255 that means "ignore"


def instance_map(instances: Sequence[Instance], window: Window) -> NDArray[np.unsignedinteger]:
    """Give each pixel of the window its instance's position plus one, or 0 for the background."""
    return _painted(instances, range(1, len(instances) + 1), window, np.min_scalar_type(len(instances)))


def label_map(instances: Sequence[Instance], classes: Sequence[str], window: Window) -> NDArray[np.uint8]:
    """Give each pixel of the window its class's position plus one, or 0 for the background."""
    if len(classes) > MAX_CLASSES:
        raise MaskloopError(f"A class mask holds at most {MAX_CLASSES} classes, not {len(classes)}.")
    values = [classes.index(instance.label) + 1 for instance in instances]
    return _painted(instances, values, window, np.dtype(np.uint8))


def _painted(
    instances: Sequence[Instance], values: Sequence[int], window: Window, dtype: np.dtype
) -> NDArray:
    canvas = np.zeros(window.size_hw, dtype)
    for instance, value in sorted(zip(instances, values, strict=True), key=lambda pair: -pair[0].mask.area):
        if shared := instance.mask.box_xyxy.intersection(window):
            canvas[shared.shifted(-window.x0, -window.y0).slices][instance.mask.within(shared)] = value
    return canvas
