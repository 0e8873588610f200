"""Making objects whole that people labelled in tiles which meet edge to edge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling.merge import components, meeting, united

_SEAM_PX = 3  # an outline drawn along the edge of an image ends within this distance of it
_MOST = 0.5
_WAIST = 0.7  # of the narrower piece's width. Where two round objects touch, they are narrower than that
_SAME_OBJECT_IOU = 0.4  # where a person and a model both looked


def join_across_seams(drawn: Mapping[Window, Sequence[Instance]]) -> list[Instance]:
    """Join the pieces of each object, given in their tiles' coordinates. Nothing is dropped."""
    pieces, tiles = _placed(drawn)
    return [
        united([pieces[index] for index in group]) for group in components(len(pieces), _links(pieces, tiles))
    ]


def overrule(
    found: Sequence[Instance],
    complete: Mapping[Window, Sequence[Instance]],
    partial: Mapping[Window, Sequence[Instance]],
) -> list[Instance]:
    """Put people's labels in the place of what a model found in the whole image.

    In a `complete` tile they are all that there is. In a `partial` one, the model adds the other objects.
    Where a labelled object runs out of the labelled tiles, the model's outline finishes it.
    """
    pieces, tiles = _placed({**partial, **complete})
    links = _links(pieces, tiles)
    boxes = [instance.mask.box_xyxy for instance in found]
    windows = list(complete)
    looked_at: dict[int, list[Window]] = {}
    for index, window in meeting(boxes, windows):
        looked_at.setdefault(index, []).append(windows[window])

    # Each piece takes the found object that fits it best, and each found object one piece a tile.
    fits = [
        (iou, index, piece)
        for index, piece in meeting(boxes, [piece.mask.box_xyxy for piece in pieces])
        if (iou := found[index].mask.clipped(tiles[piece]).iou(pieces[piece].mask)) > _SAME_OBJECT_IOU
    ]
    matched: dict[int, dict[Window, int]] = {}
    taken = set()
    for _, index, piece in sorted(fits, reverse=True):
        if piece not in taken and tiles[piece] not in matched.get(index, {}):
            matched.setdefault(index, {})[tiles[piece]] = piece
            taken.add(piece)

    covered: dict[int, int] = {}
    for index, piece in meeting(boxes, [piece.mask.box_xyxy for piece in pieces]):
        if tiles[piece] not in complete and pieces[piece].label == found[index].label:
            covered[index] = covered.get(index, 0) + found[index].mask.overlap(pieces[piece].mask)

    kept = []
    for index, instance in enumerate(found):
        if own := matched.get(index):
            first, *others = own.values()
            links += [(first, other) for other in others if pieces[other].label == pieces[first].label]
            rest = _outside(instance.mask, [*looked_at.get(index, ()), *own])
            pieces[first] = replace(pieces[first], mask=pieces[first].mask | rest)
            continue
        rejected = sum(instance.mask.clipped(window).area for window in looked_at.get(index, ()))
        if rejected + covered.get(index, 0) <= _MOST * instance.mask.area:
            kept.append(instance)
    joined = [united([pieces[index] for index in group]) for group in components(len(pieces), links)]
    return joined + kept


def _placed(drawn: Mapping[Window, Sequence[Instance]]) -> tuple[list[Instance], list[Window]]:
    """Return the pieces in the whole image's coordinates, and the tile of each."""
    placed = [
        (replace(instance, mask=instance.mask.shifted(tile.x0, tile.y0)), tile)
        for tile, instances in drawn.items()
        for instance in instances
        if instance.mask
    ]
    return [piece for piece, _ in placed], [tile for _, tile in placed]


def _links(pieces: Sequence[Instance], tiles: Sequence[Window]) -> list[tuple[int, int]]:
    """Pair the pieces that continue each other. A piece has one partner in each tile, or a row would fuse."""
    boxes = [piece.mask.box_xyxy.grown(_SEAM_PX) for piece in pieces]
    fits = [
        (fit, a, b)
        for a, b in meeting(boxes, boxes)
        if a < b
        and tiles[a] != tiles[b]
        and pieces[a].label == pieces[b].label
        and (fit := _fit(pieces[a].mask, tiles[a], pieces[b].mask, tiles[b]))
    ]
    links, paired = [], set()
    for _, a, b in sorted(fits, reverse=True):
        if paired.isdisjoint(ends := {(a, tiles[b]), (b, tiles[a])}):
            paired |= ends
            links.append((a, b))
    return links


def _fit(first: Mask, first_tile: Window, second: Mask, second_tile: Window) -> float:
    """Return the IoU of two pieces' cut edges, or 0 if they look like two objects that touch."""
    seam = first_tile.grown(_SEAM_PX).intersection(second_tile.grown(_SEAM_PX))
    if seam is None or max(seam.size_hw) <= 2 * _SEAM_PX:
        return 0.0
    across = int(np.argmin(seam.size_hw))
    a, b = (mask.within(seam).any(axis=across) for mask in (first, second))
    shared, either = int((a & b).sum()), int((a | b).sum())
    if shared <= _MOST * either:
        return 0.0
    narrower = min(mask.crop().sum(axis=1 - across).max() for mask in (first, second))
    return shared / either if either >= _WAIST * narrower else 0.0


def _outside(mask: Mask, windows: Sequence[Window]) -> Mask:
    pixels, box = mask.crop(), mask.box_xyxy
    for window in windows:
        if shared := box.intersection(window):
            pixels[shared.shifted(-box.x0, -box.y0).slices] = False
    return Mask.from_array(pixels, box[:2])
