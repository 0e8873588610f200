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
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling.grid import is_cut, room

_SEAM_PX = 3  # an outline drawn along the edge of an image ends within this distance of it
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
    if not found:
        return []
    # An object on the line between two tiles' territories can look to each as if it were the other's.
    return [
        _joined([sighting for sighting in group if sighting.best_view] or group[:1])
        for group in _groups(list(_sightings(found)), _same_object)
        if len(group) > 1 or group[0].best_view
    ]


def join_across_seams(found: Mapping[Window, Sequence[Instance]]) -> list[Instance]:
    """Join the pieces of objects in tiles that meet edge to edge. Nothing is dropped."""
    pieces = [
        _Sighting(replace(instance, mask=instance.mask.shifted(tile.x0, tile.y0)), tile, best_view=True)
        for tile, instances in found.items()
        for instance in instances
        if instance.mask
    ]
    return [_joined(group) for group in _groups(pieces, _meet_at_seam)]


def _sightings(found: Mapping[Window, Sequence[Instance]]) -> Iterator[_Sighting]:
    tiles = list(found)
    image = _hull(tiles)
    neighbours = defaultdict(list)
    for first, second in _touching(tiles):
        neighbours[tiles[first]].append(tiles[second])
        neighbours[tiles[second]].append(tiles[first])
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


def _groups(
    sightings: Sequence[_Sighting], same_object: Callable[[_Sighting, _Sighting], bool]
) -> Iterable[list[_Sighting]]:
    """Gather the sightings of each object, by union-find."""
    parents = list(range(len(sightings)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, second in _touching([_grown(sighting.instance.mask.box_xyxy) for sighting in sightings]):
        a, b = sightings[first], sightings[second]
        if a.tile != b.tile and same_object(a, b):
            parents[root(second)] = root(first)
    groups = defaultdict(list)
    for index, sighting in enumerate(sightings):
        groups[root(index)].append(sighting)
    return groups.values()


def _same_object(a: _Sighting, b: _Sighting) -> bool:
    """Compare two sightings where both tiles could see."""
    shared = a.tile.intersection(b.tile)
    if shared is None:
        return False
    first, second = a.instance.mask.clipped(shared), b.instance.mask.clipped(shared)
    if a.instance.label != b.instance.label:
        return a.instance.mask.iou(b.instance.mask) > _SAME_OBJECT_OTHER_LABEL
    if (
        a.best_view and b.best_view
    ):  # both would be kept, and a fork is two pieces in one tile, one in the next
        return first.overlap(second) > _SAME_OBJECT * min(first.area, second.area)
    return first.iou(second) > _SAME_OBJECT


def _meet_at_seam(a: _Sighting, b: _Sighting) -> bool:
    seam = _grown(a.tile).intersection(_grown(b.tile))
    if seam is None or a.instance.label != b.instance.label:
        return False
    across = int(np.argmin(seam.size_hw))
    first, second = (piece.instance.mask.within(seam).any(axis=across) for piece in (a, b))
    return bool((first & second).sum() > _SAME_OBJECT * min(first.sum(), second.sum()))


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


def _grown(box: Window) -> Window:
    return Window(box.x0 - _SEAM_PX, box.y0 - _SEAM_PX, box.x1 + _SEAM_PX, box.y1 + _SEAM_PX)


def _hull(boxes: Sequence[Window]) -> Window:
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return Window(min(x0), min(y0), max(x1), max(y1))


def _touching(boxes: Sequence[Window]) -> list[list[int]]:
    """Return each pair of boxes that meet, once, without trying all pairs."""
    shapes = shapely.box(*np.reshape(boxes, (-1, 4)).T)
    pairs = shapely.STRtree(shapes).query(shapes).T
    return pairs[pairs[:, 0] < pairs[:, 1]].tolist()
