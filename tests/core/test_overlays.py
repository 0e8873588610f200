import numpy as np
import pytest

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Window
from maskloop_core.reports.contact_sheet import contact_sheet
from maskloop_core.reports.overlays import class_colour, draw_overlay, draw_sample
from tests.shapes import RING, box, make_sample

NESTED = (Instance("lesion", box(8, 8, 12, 12)), Instance("leaf", box(4, 4, 20, 20)))
CLASSES = ("leaf", "lesion")


def test_the_smaller_object_wins_its_pixels():
    assert label_map(NESTED, CLASSES, Window(2, 9, 14, 10)).tolist() == [[0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 1, 1]]


def test_an_overlay_outlines_objects_on_a_reduced_copy_and_leaves_their_colour():
    grey = np.full((100, 100, 3), 90, np.uint8)
    overlay = draw_overlay(grey, [Instance("lesion", box(39, 39, 161, 161))], CLASSES, size_hw=(200, 200))
    assert overlay[50, 19:21].max(axis=0).tolist() == pytest.approx(class_colour(1), abs=70)
    assert (overlay[25:75, 25:75] == 90).all()
    assert (grey == 90).all()


def test_a_small_image_is_enlarged_and_its_objects_are_numbered(tmp_path):
    black = np.zeros((24, 24, 3), np.uint8)
    picture = np.asarray(draw_sample(Sample("a", tmp_path / "a", (24, 24), NESTED[1:]), CLASSES, rgb=black))
    assert picture.shape[1] == 96
    assert (picture[40:56, 40:56] > 200).all(axis=2).any()


@pytest.mark.parametrize("names", [("稻", "麦"), ("ł", "ř")])
def test_names_are_drawn_in_their_own_letters(tmp_path, names):
    # A font that lacks two letters draws the same box for both.
    samples = [make_sample(tmp_path, "a.png", Instance(name, RING)) for name in names]
    overlays = [draw_sample(sample, [name]) for sample, name in zip(samples, names, strict=True)]
    sheets = [contact_sheet(Dataset((name,), (sample,))) for sample, name in zip(samples, names, strict=True)]
    assert overlays[0].tobytes() != overlays[1].tobytes()
    assert sheets[0].tobytes() != sheets[1].tobytes()
