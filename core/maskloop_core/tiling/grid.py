"""Where the tiles lie, and what each holds."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Window

OVERLAP = 0.25  # of a tile's side, at least: an object up to this size lies whole in some tile
_EDGE = 0.01  # of a tile's side: models end a mask about this far short of the edge that cuts it
_SLIVER_OF_OBJECT = 0.1
_SLIVER_OF_WINDOW = 0.001


def grid(size_hw: tuple[int, int], tile_hw: tuple[int, int]) -> list[Window]:
    """Cover an image with overlapping tiles of one size, spread evenly, row by row."""
    return [
        Window(x0, y0, x1, y1)
        for y0, y1 in _spans(size_hw[0], tile_hw[0])
        for x0, x1 in _spans(size_hw[1], tile_hw[1])
    ]


def partition(window: Window, most_px: int) -> list[Window]:
    """Divide a window evenly into tiles that meet edge to edge, no larger than `most_px`, row by row."""

    def spans(start: int, stop: int) -> list[tuple[int, int]]:
        count = math.ceil((stop - start) / most_px)
        return list(pairwise(start + step * (stop - start) // count for step in range(count + 1)))

    rows, columns = spans(window.y0, window.y1), spans(window.x0, window.x1)
    return [Window(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]


def roomiest_tile(box: Window, size_hw: tuple[int, int], tile_hw: tuple[int, int]) -> Window:
    """Return the tile of the grid whose centre is nearest to the box's."""
    x0, x1 = min(_spans(size_hw[1], tile_hw[1]), key=lambda span: abs(sum(span) - box.x0 - box.x1))
    y0, y1 = min(_spans(size_hw[0], tile_hw[0]), key=lambda span: abs(sum(span) - box.y0 - box.y1))
    return Window(x0, y0, x1, y1)


def room(box: Window, tile: Window, image: Window) -> float:
    """Return the distance from a box to the nearest edge of `tile` that is not the image's own."""
    gaps = (box.x0 - tile.x0, box.y0 - tile.y0, tile.x1 - box.x1, tile.y1 - box.y1)
    return min((gap for gap, a, b in zip(gaps, tile, image, strict=True) if a != b), default=math.inf)


def is_cut(box: Window, tile: Window, image: Window) -> bool:
    """Tell whether what fills a box may go on beyond the tile."""
    return room(box, tile, image) <= max(2, _EDGE * max(tile.size_hw))


def cut_instances(instances: Iterable[Instance], window: Window) -> tuple[Instance, ...]:
    """Return what lies in `window`, in its coordinates, without slivers too small to be recognised."""
    window_area = math.prod(window.size_hw)
    return tuple(
        replace(instance, mask=part.shifted(-window.x0, -window.y0))
        for instance in instances
        if (part := instance.mask.clipped(window))
        and part.area >= min(_SLIVER_OF_OBJECT * instance.mask.area, _SLIVER_OF_WINDOW * window_area)
    )


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    """Return where the grid's tiles start and stop along one axis."""
    if length <= tile:
        return [(0, length)]
    steps = math.ceil((length - tile) / (tile * (1 - OVERLAP)))
    starts = (step * (length - tile) // steps for step in range(steps + 1))
    return [(start, start + tile) for start in starts]
