from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling.grid import partition
from maskloop_core.tiling.seams import join_across_seams, overrule
from tests.rasters import disc

LEFT, RIGHT = Window(0, 0, 100, 100), Window(100, 0, 200, 100)


def box(*xyxy, label="plant"):
    return Instance(label, Mask.filled(Window(*xyxy)))


def found(instance):
    return replace(instance, provenance=Provenance.MODEL, score=0.8)


def labels(instances, **fields):
    return Sample("tile", Path("tile"), (100, 100), tuple(instances), **fields)


def joined(left, right):
    return join_across_seams({LEFT: labels(left), RIGHT: labels(right)})


def drawn_in(tiles, plants):
    return {
        tile: labels(replace(plant, mask=plant.mask.shifted(-tile.x0, -tile.y0)) for plant in plants)
        for tile in tiles
    }


def test_only_pieces_that_face_each_other_are_joined():
    left = [box(80, 0, 99, 20), box(80, 40, 100, 60), box(80, 70, 100, 90)]
    right = [box(1, 2, 20, 20), box(0, 58, 20, 68), box(0, 70, 20, 90, label="weed")]
    assert len(joined(left, right)) == 5
    assert joined(left, right)[0].mask.box_xyxy == (80, 0, 120, 20)


def test_two_crowns_that_touch_on_the_seam_stay_two():
    assert len(joined([disc(70, 50, 29)], [disc(29, 50, 29)])) == 2


def test_a_staggered_row_does_not_fuse_along_the_seam():
    left = [box(80, y, 100, y + 20) for y in (0, 20, 40)]
    right = [box(0, y, 20, y + 22) for y in (9, 31, 53)]
    assert len(joined(left, right)) == 6


@pytest.mark.parametrize("seed", range(5))
def test_a_closed_canopy_cut_into_tiles_comes_back_crown_by_crown(seed):
    dx, dy = np.random.default_rng(seed).integers(20, 60, 2).tolist()
    crowns = [disc(dx + 41 * n + 20 * (m % 2), dy + 36 * m, 20) for n in range(7) for m in range(8)]
    whole = join_across_seams(drawn_in(partition(Window(0, 0, 400, 400), 100), crowns))
    assert len(whole) == len(crowns)
    assert all(max(crown.mask.iou(other.mask) for other in whole) > 0.95 for crown in crowns)


def test_a_labelled_tile_overrules_the_model_which_finishes_what_runs_out_of_it():
    inside, crossing, outside = disc(20, 20, 9), disc(95, 50, 15), disc(150, 50, 9)
    imagined, mostly_outside = disc(50, 80, 9), disc(108, 85, 10)
    model = [found(plant) for plant in (disc(21, 21, 9), crossing, outside, imagined, mostly_outside)]
    result = overrule(model, drawn_in([LEFT], [inside, crossing]))
    assert result == [inside, crossing, found(outside), found(mostly_outside)]


def test_a_partly_labelled_tile_keeps_what_the_model_adds():
    renamed, other = disc(20, 20, 9, "weed"), disc(50, 80, 9)
    model = [found(disc(21, 21, 9)), found(disc(20, 20, 3, "weed")), found(other)]
    assert overrule(model, {LEFT: labels([renamed], partial=True)}) == [renamed, found(other)]
    lower_half = Mask.filled(Window(0, 50, 100, 100))
    assert overrule(model, {LEFT: labels([renamed], partial=True, labelled_area=lower_half)}) == [renamed]


def test_an_empty_labelled_tile_holds_nothing():
    assert overrule([found(disc(20, 20, 9))], {LEFT: labels([])}) == overrule([], {}) == []


@pytest.mark.parametrize(("ids", "count"), [((1, 1), 1), ((1, 2), 2)])
def test_pieces_of_our_own_results_join_by_their_id(ids, count):
    pieces = box(80, 0, 100, 20), box(0, 0, 20, 5 if count == 1 else 20)
    left, right = (
        [replace(piece, attributes=(("object_id", id),))] for piece, id in zip(pieces, ids, strict=True)
    )
    assert len(joined(left, right)) == count
