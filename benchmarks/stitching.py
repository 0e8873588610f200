"""Large images with known labels, stitched from the small ones of a dataset."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maskloop_core.dataset import Instance, Sample
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels, read_rgb


def stitch(samples: Sequence[Sample], columns: int) -> tuple[Pixels, list[Instance]]:
    """Lay images of one size edge to edge, in as many full rows as they make."""
    height, width = samples[0].size_hw
    rows = len(samples) // columns
    rgb, instances = np.empty((rows * height, columns * width, 3), np.uint8), []
    for index, sample in enumerate(samples[: rows * columns]):
        x0, y0 = index % columns * width, index // columns * height
        rgb[Window(x0, y0, x0 + width, y0 + height).slices] = read_rgb(sample.path)
        instances += [replace(each, mask=each.mask.shifted(x0, y0)) for each in sample.instances]
    return rgb, instances
