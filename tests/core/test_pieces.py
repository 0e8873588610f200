import numpy as np
import pytest

from maskloop_core.geometry.mask import EMPTY_MASK
from maskloop_core.geometry.pieces import cut, distance_px, grown, innermost_xy, large_pieces
from tests.shapes import RING, box, random_masks


def test_small_pieces_go_unless_one_is_pointed_at():
    large, small, speck = box(0, 0, 10, 10), box(20, 0, 22, 2), box(30, 0, 31, 1)
    assert large_pieces(large | small | speck, 5) == large
    assert large_pieces(large | small | speck, 5, (30.5, 0.5)) == large | speck


def test_growing_and_measuring():
    assert grown(box(0, 0, 10, 10), 2) == box(-2, -2, 12, 12)
    assert grown(box(0, 0, 10, 10), -2) == box(2, 2, 8, 8)
    assert innermost_xy(box(10, 10, 15, 15)) == (12.5, 12.5)
    assert distance_px(RING, (40.5, 40.5)) == pytest.approx(14)  # from the middle of its hole


def test_a_cut_parts_only_what_the_stroke_crosses():
    hook = box(0, 0, 60, 10) | box(50, 0, 60, 40) | box(20, 30, 60, 40)
    tip, rest = sorted(cut(hook, (30, -5), (30, 15)), key=lambda side: side.area)
    assert tip.iou(box(0, 0, 30, 10)) > 0.95
    assert rest.contains(22, 35)
    assert cut(hook, (30, 15), (30, 25)) == (hook, EMPTY_MASK)


def test_no_cut_loses_or_doubles_a_pixel():
    rng = np.random.default_rng(0)
    for mask, _ in random_masks(200):
        left, right = cut(mask, *rng.uniform(-5, 30, (2, 2)).tolist())
        assert (left | right, left.overlap(right)) == (mask, 0)
