import cv2
import numpy as np
import pytest

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.polygons import mask_to_ring, ring_to_mask, rings_to_mask
from tests.shapes import CUT_LEAF, RING, SIZE_HW, box, disc, random_masks


def test_a_ring_follows_pixel_edges():
    assert mask_to_ring(EMPTY_MASK).shape == (0, 2)
    assert mask_to_ring(box(2, 1, 5, 3)).tolist() == [[2, 1], [2, 3], [5, 3], [5, 1]]


def test_several_rings_fill_as_each_toggling_the_pixels_inside_it():
    random = np.random.default_rng(0)
    for _ in range(50):
        rings = [random.uniform(-5, 35, (random.integers(3, 8), 2)) for _ in range(3)]
        toggled = np.logical_xor.reduce([ring_to_mask(ring, (30, 30)).to_array((30, 30)) for ring in rings])
        assert rings_to_mask(rings, (30, 30)) == Mask.from_array(toggled)


def test_any_mask_survives_exactly_and_bridges_leave_no_trace():
    for mask, size_hw in random_masks(200):
        assert ring_to_mask(mask_to_ring(mask), size_hw) == mask


def test_an_inset_ring_gives_the_same_pixels_when_truncated_and_filled():
    mask = disc(50, 50, 20)
    ring = mask_to_ring(mask, inset_px=0.1)
    filled = cv2.fillPoly(np.zeros(SIZE_HW, np.uint8), [ring.astype(np.int32)], 1)
    assert Mask.from_array(filled) == ring_to_mask(ring, SIZE_HW) == mask


@pytest.mark.parametrize("mask", [RING, CUT_LEAF, disc(60, 60, 50)])
def test_a_tolerance_saves_points_without_drift(mask):
    ring = mask_to_ring(mask, 0.7)
    back = ring_to_mask(ring, SIZE_HW)
    assert len(ring) < len(mask_to_ring(mask)) / 2
    assert back.iou(mask) > 0.97
    centres = [np.argwhere(m.to_array(SIZE_HW)).mean(axis=0) for m in (mask, back)]
    assert np.abs(centres[0] - centres[1]).max() < 0.3


def test_a_tolerance_erases_no_thin_piece():
    mask = box(5, 5, 60, 6) | box(80, 80, 81, 81)
    assert ring_to_mask(mask_to_ring(mask, 5), SIZE_HW).iou(mask) > 0.9


@pytest.mark.parametrize(
    ("ring", "expected"),
    [
        ([], EMPTY_MASK),
        ([(1, 1), (9, 9)], EMPTY_MASK),
        ([(-50, -50), (-10, -50), (-10, -10)], EMPTY_MASK),
        ([(-1e9, -1e9), (1e9, -1e9), (1e9, 1e9), (-1e9, 1e9)], box(0, 0, 160, 120)),
        ([(1.4, 1.6), (3.4, 1.6), (3.4, 3.6), (1.4, 3.6)], box(1, 2, 3, 4)),
    ],
)
def test_pixels_are_inside_by_their_centres(ring, expected):
    assert ring_to_mask(ring, SIZE_HW) == expected


@pytest.mark.parametrize("ring", [[(0, 0), (np.nan, 1), (2, 2)], [(0, 0), (1, 10_000)] * 1000])
def test_absurd_rings_are_refused(ring):
    with pytest.raises(MaskloopError, match="polygon"):
        ring_to_mask(ring, (10_000, 10_000))
