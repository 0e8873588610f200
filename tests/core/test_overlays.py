import numpy as np

from maskloop_core.dataset import Instance
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Window
from maskloop_core.reports.overlays import class_colour, draw_overlay
from tests.shapes import box

NESTED = (Instance("lesion", box(8, 8, 12, 12)), Instance("leaf", box(4, 4, 20, 20)))
CLASSES = ("leaf", "lesion")


def test_the_smaller_object_wins_its_pixels():
    assert label_map(NESTED, CLASSES, Window(2, 9, 14, 10)).tolist() == [[0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 1, 1]]


def test_an_overlay_outlines_objects_on_a_reduced_copy():
    black = np.zeros((12, 12, 3), np.uint8)
    overlay = draw_overlay(black, NESTED, CLASSES, size_hw=(24, 24))
    assert [tuple(overlay[n, n]) for n in (1, 2, 4)] == [(0, 0, 0), class_colour(0), class_colour(1)]
    assert not black.any()
