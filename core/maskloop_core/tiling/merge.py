"""Joining what a model found in overlapping tiles into one instance per object.

Each object is left to the tile that sees it with the most room around it, so overlaps add no false
detections. Only an object that no tile sees whole is stitched together from pieces.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from maskloop_core.dataset import Instance
from maskloop_core.mask import Mask, Window

_EDGE = 0.01  # of a tile's side: models end a mask about this far short of the edge that cuts it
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
    sightings = list(_sightings(found))
    if len(found) == 1 or not sightings:
        return [sighting.instance for sighting in sightings]
    # An object on the line between two tiles' territories can look to each as if it were the other's.
    return [
        _joined([sighting for sighting in group if sighting.best_view] or group[:1])
        for group in _groups(sightings)
        if len(group) > 1 or group[0].best_view
    ]


def _sightings(found: Mapping[Window, Sequence[Instance]]) -> Iterator[_Sighting]:
    if not found:
        return
    tiles = list(found)
    extent = _hull(tiles)
    neighbours = defaultdict(list)
    for first, second in _touching(tiles):
        neighbours[tiles[first]].append(tiles[second])
        neighbours[tiles[second]].append(tiles[first])
    for tile, instances in found.items():
        edge_px = max(2, _EDGE * max(tile.size_hw))
        for instance in instances:
            if not (mask := instance.mask.shifted(tile.x0, tile.y0)):
                continue
            room = _room(mask.box_xyxy, tile, extent)
            elsewhere = max((_room(mask.box_xyxy, other, extent) for other in neighbours[tile]), default=0)
            best_view = elsewhere <= max(room, edge_px)
            if best_view or room > edge_px:
                yield _Sighting(replace(instance, mask=mask), tile, best_view)


def _room(box: Window, tile: Window, extent: Window) -> float:
    """Return the distance from a box to the nearest edge of `tile` that is not the image's own."""
    gaps = (box.x0 - tile.x0, box.y0 - tile.y0, tile.x1 - box.x1, tile.y1 - box.y1)
    return min((gap for gap, a, b in zip(gaps, tile, extent, strict=True) if a != b), default=math.inf)


def _groups(sightings: Sequence[_Sighting]) -> Iterable[list[_Sighting]]:
    """Gather the sightings of each object, by union-find."""
    parents = list(range(len(sightings)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, second in _touching([sighting.instance.mask.box_xyxy for sighting in sightings]):
        if _same_object(sightings[first], sightings[second]):
            parents[root(second)] = root(first)
    groups = defaultdict(list)
    for index, sighting in enumerate(sightings):
        groups[root(index)].append(sighting)
    return groups.values()


def _same_object(a: _Sighting, b: _Sighting) -> bool:
    """Compare two sightings where both tiles could see."""
    shared = a.tile.intersection(b.tile)
    if a.tile == b.tile or shared is None:
        return False
    first, second = a.instance.mask.clipped(shared), b.instance.mask.clipped(shared)
    if a.instance.label != b.instance.label:
        return a.instance.mask.iou(b.instance.mask) > _SAME_OBJECT_OTHER_LABEL
    if (
        a.best_view and b.best_view
    ):  # both would be kept, and a fork is two pieces in one tile, one in the next
        return first.overlap(second) > _SAME_OBJECT * min(first.area, second.area)
    return first.iou(second) > _SAME_OBJECT


def _joined(group: Sequence[_Sighting]) -> Instance:
    largest = max((sighting.instance for sighting in group), key=lambda instance: instance.mask.area)
    if len(group) == 1:
        return largest
    masks = [sighting.instance.mask for sighting in group]
    hull = _hull([mask.box_xyxy for mask in masks])
    pixels = np.zeros(hull.size_hw, bool)
    for mask in masks:
        pixels[mask.box_xyxy.shifted(-hull.x0, -hull.y0).slices] |= mask.crop()
    return replace(largest, mask=Mask.from_array(pixels, hull[:2]))


def _hull(boxes: Sequence[Window]) -> Window:
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return Window(min(x0), min(y0), max(x1), max(y1))


def _touching(boxes: Sequence[Window]) -> list[list[int]]:
    """Return each pair of boxes that meet, once, without trying all pairs."""
    shapes = shapely.box(*np.array(boxes).T)
    pairs = shapely.STRtree(shapes).query(shapes).T
    return pairs[pairs[:, 0] < pairs[:, 1]].tolist()
