"""Where the tiles lie, and what each holds."""

import math
from collections.abc import Iterable
from dataclasses import replace

from maskloop_core.dataset import Instance
from maskloop_core.mask import Window

OVERLAP = 0.25  # of a tile's side, at least: an object up to this size lies whole in some tile
_SLIVER_OF_OBJECT = 0.1
_SLIVER_OF_WINDOW = 0.001


def grid(size_hw: tuple[int, int], tile_hw: tuple[int, int]) -> list[Window]:
    """Cover an image with overlapping tiles of one size, spread evenly, row by row."""
    return [
        Window(x0, y0, x1, y1)
        for y0, y1 in spans(size_hw[0], tile_hw[0])
        for x0, x1 in spans(size_hw[1], tile_hw[1])
    ]


def spans(length: int, tile: int) -> list[tuple[int, int]]:
    """Return where the grid's tiles start and stop along one axis."""
    if length <= tile:
        return [(0, length)]
    steps = math.ceil((length - tile) / (tile * (1 - OVERLAP)))
    starts = (step * (length - tile) // steps for step in range(steps + 1))
    return [(start, start + tile) for start in starts]


def cut_instances(instances: Iterable[Instance], window: Window) -> tuple[Instance, ...]:
    """Return what lies in `window`, in its coordinates, without slivers too small to be recognised."""
    window_area = math.prod(window.size_hw)
    return tuple(
        replace(instance, mask=part.shifted(-window.x0, -window.y0))
        for instance in instances
        if (part := instance.mask.clipped(window))
        and part.area >= min(_SLIVER_OF_OBJECT * instance.mask.area, _SLIVER_OF_WINDOW * window_area)
    )
