"""Making objects whole that people labelled in tiles which meet edge to edge."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from maskloop_core.dataset import Instance, Sample
from maskloop_core.geometry.components import connected_groups
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling.merge import meeting, united

OBJECT_ID = "object_id"  # an attribute of the pieces into which our own results were cut
_SEAM_PX = 3  # an outline drawn along the edge of an image ends within this distance of it
_MOST = 0.5
# How deep to look from the seam, the IoU that the two cut edges need, and their least share of the narrower
# piece's width: two round objects that touch form a waist. The better the edges agree, the less that counts.
_CUTS = ((1, 0.8, 0.3), (_SEAM_PX, _MOST, 0.7))
_SAME_OBJECT_IOU = 0.4  # where a person and a model both looked


def join_across_seams(tiles: Mapping[Window, Sample]) -> list[Instance]:
    """Return the tiles' objects in the whole image's coordinates. Nothing is dropped."""
    return overrule((), tiles)


def overrule(found: Sequence[Instance], labelled: Mapping[Window, Sample]) -> list[Instance]:
    """Put people's labels in the place of what a model found in the whole image, and join their pieces.

    Where people labelled everything, their labels are all there is; elsewhere the model adds the rest.
    Where a labelled object runs out of the labelled tiles, the model's outline finishes it.
    """
    pieces, tiles = _placed(labelled)
    links = _links(pieces, tiles)
    boxes, windows = [instance.mask.box_xyxy for instance in found], list(labelled)
    near = meeting(boxes, [piece.mask.box_xyxy for piece in pieces])

    unseen = [instance.mask for instance in found]  # what is left of each where nobody has looked
    for index, position in meeting(boxes, windows):
        unseen[index] = _unseen(unseen[index], windows[position], labelled[windows[position]])
    for index, piece in near:
        if pieces[piece].label == found[index].label:
            unseen[index] -= pieces[piece].mask

    matches = _matches(found, pieces, tiles, near)
    for index, own in matches.items():
        first, *others = own.values()
        links += [(first, other) for other in others if pieces[other].label == pieces[first].label]
        rest = unseen[index]
        for tile in own:
            rest -= rest.clipped(tile)
        pieces[first] = replace(pieces[first], mask=pieces[first].mask | rest)
    added = [
        instance
        for index, instance in enumerate(found)
        if index not in matches and unseen[index].area > _MOST * instance.mask.area
    ]
    return [united(group) for group in connected_groups(pieces, links)] + added


def _placed(labelled: Mapping[Window, Sample]) -> tuple[list[Instance], list[Window]]:
    """Return the pieces in the whole image's coordinates, and the tile of each."""
    placed = [
        (replace(instance, mask=mask), tile)
        for tile, sample in labelled.items()
        for instance in sample.instances
        if (mask := instance.mask.shifted(tile.x0, tile.y0).clipped(tile))
    ]
    return [piece for piece, _ in placed], [tile for _, tile in placed]


def _unseen(mask: Mask, tile: Window, labels: Sample) -> Mask:
    if not labels.partial:
        return mask - mask.clipped(tile)
    return mask - labels.labelled_area.shifted(tile.x0, tile.y0) if labels.labelled_area else mask


def _matches(
    found: Sequence[Instance],
    pieces: Sequence[Instance],
    tiles: Sequence[Window],
    near: list[tuple[int, int]],
) -> dict[int, dict[Window, int]]:
    """Give each found object the piece that fits it best in each tile, of any class. No piece goes twice."""
    fits = [
        (found[index].mask.clipped(tiles[piece]).iou(pieces[piece].mask), index, piece)
        for index, piece in near
    ]
    matches: dict[int, dict[Window, int]] = defaultdict(dict)
    taken = set()
    for iou, index, piece in sorted(fits, reverse=True):
        if iou > _SAME_OBJECT_IOU and piece not in taken and tiles[piece] not in matches[index]:
            matches[index][tiles[piece]] = piece
            taken.add(piece)
    return matches


def _links(pieces: Sequence[Instance], tiles: Sequence[Window]) -> list[tuple[int, int]]:
    """Pair the pieces that continue each other. A piece has one partner in each tile, or a row would fuse."""
    boxes = [piece.mask.box_xyxy.grown(_SEAM_PX) for piece in pieces]
    ids = [dict(piece.attributes).get(OBJECT_ID) for piece in pieces]
    fits = [
        (fit, a, b)
        for a, b in meeting(boxes, boxes)
        if a < b
        and tiles[a] != tiles[b]
        and pieces[a].label == pieces[b].label
        and (
            fit := float(ids[a] == ids[b])
            if ids[a] and ids[b]
            else _fit(pieces[a].mask, tiles[a], pieces[b].mask, tiles[b])
        )
    ]
    links = []
    paired: set[tuple[int, Window]] = set()
    for _, a, b in sorted(fits, reverse=True):
        if paired.isdisjoint(ends := {(a, tiles[b]), (b, tiles[a])}):
            paired |= ends
            links.append((a, b))
    return links


def _fit(first: Mask, first_tile: Window, second: Mask, second_tile: Window) -> float:
    """Return the IoU of two pieces' cut edges, or 0 if they look like two objects that touch."""
    for depth_px, least_iou, least_width in _CUTS:
        seam = first_tile.grown(depth_px).intersection(second_tile.grown(depth_px))
        if seam is None or max(seam.size_hw) <= 2 * depth_px:
            continue
        across = int(np.argmin(seam.size_hw))
        a, b = (mask.within(seam).any(axis=across) for mask in (first, second))
        shared, either = int((a & b).sum()), int((a | b).sum())
        narrower = min(mask.crop().sum(axis=1 - across).max() for mask in (first, second))
        is_rim = shared and any(mask.clipped(seam) == mask for mask in (first, second))  # too thin to compare
        if is_rim or (shared > least_iou * either and either >= least_width * narrower):
            return shared / either
    return 0.0
