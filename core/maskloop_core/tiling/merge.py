"""Joining what a model found in overlapping tiles into one instance per object.

Each object is left to the tile that sees it with the most room around it, so overlaps add no false
detections. Only an object that no tile sees whole is stitched together from pieces.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from maskloop_core.dataset import Instance
from maskloop_core.geometry.components import connected_groups
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling.grid import is_cut, room

_SAME_OBJECT = 0.5
_SAME_OBJECT_OTHER_LABEL = 0.7


@dataclass(frozen=True, slots=True)
class _Sighting:
    instance: Instance  # in image coordinates
    tile: Window
    best_view: bool  # no other tile leaves more room around it


def predict_tiled(
    windows: Sequence[Window], predict: Callable[[Window], Iterable[Instance]]
) -> list[Instance]:
    """Run `predict`, which answers in its window's coordinates, and merge in the image's."""
    return merge_tiles({window: list(predict(window)) for window in windows})


def merge_tiles(found: Mapping[Window, Sequence[Instance]]) -> list[Instance]:
    """Merge instances given in their windows' coordinates. List the windows without any as well."""
    if len(found) < 2:
        return [
            replace(each, mask=each.mask.shifted(tile.x0, tile.y0))
            for tile, instances in found.items()
            for each in instances
            if each.mask
        ]
    sightings = list(_sightings(found))
    boxes = [sighting.instance.mask.box_xyxy for sighting in sightings]
    links = [(a, b) for a, b in meeting(boxes, boxes) if a < b and _same_object(sightings[a], sightings[b])]
    # An object on the line between two tiles' territories can look to each as if it were the other's.
    return [
        united([sighting.instance for sighting in group if sighting.best_view] or [group[0].instance])
        for group in connected_groups(sightings, links)
        if len(group) > 1 or group[0].best_view
    ]


def united(pieces: Sequence[Instance]) -> Instance:
    """Return the largest piece, with the pixels of them all."""
    largest = max(pieces, key=lambda instance: instance.mask.area)
    if len(pieces) == 1:
        return largest
    box = hull([piece.mask.box_xyxy for piece in pieces])
    pixels = np.zeros(box.size_hw, bool)
    for piece in pieces:
        pixels[piece.mask.box_xyxy.shifted(-box.x0, -box.y0).slices] |= piece.mask.crop()
    return replace(largest, mask=Mask.from_array(pixels, box[:2]))


def hull(boxes: Sequence[Window]) -> Window:
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return Window(min(x0), min(y0), max(x1), max(y1))


def meeting(first: Sequence[Window], second: Sequence[Window]) -> list[tuple[int, int]]:
    """Return the positions of each box of `first` and box of `second` that meet, without trying all pairs."""
    ours, theirs = (shapely.box(*np.reshape(boxes, (-1, 4)).T) for boxes in (first, second))
    return sorted(zip(*shapely.STRtree(theirs).query(ours).tolist(), strict=True))


def _sightings(found: Mapping[Window, Sequence[Instance]]) -> Iterator[_Sighting]:
    tiles = list(found)
    image = hull(tiles)
    neighbours = defaultdict(list)
    for first, second in meeting(tiles, tiles):
        neighbours[tiles[first]].append(tiles[second])
    for tile, instances in found.items():
        for instance in instances:
            if not (mask := instance.mask.shifted(tile.x0, tile.y0)):
                continue
            box = mask.box_xyxy
            best_view = all(
                is_cut(box, other, image) or room(box, other, image) <= room(box, tile, image)
                for other in neighbours[tile]
            )
            if best_view or not is_cut(box, tile, image):
                yield _Sighting(replace(instance, mask=mask), tile, best_view)


def _same_object(a: _Sighting, b: _Sighting) -> bool:
    """Compare two sightings where both tiles could see."""
    shared = a.tile.intersection(b.tile)
    if shared is None or a.tile == b.tile:
        return False
    first, second = a.instance.mask.clipped(shared), b.instance.mask.clipped(shared)
    if a.instance.label != b.instance.label:
        return a.instance.mask.iou(b.instance.mask) > _SAME_OBJECT_OTHER_LABEL
    # Both would be kept, and a fork is two pieces in one tile but one in the next.
    if a.best_view and b.best_view:
        return first.overlap(second) > _SAME_OBJECT * min(first.area, second.area)
    return first.iou(second) > _SAME_OBJECT
