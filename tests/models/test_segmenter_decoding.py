import numpy as np
import pytest
import torch
from torch.nn import functional

from maskloop_core.geometry.mask import Mask, Window
from maskloop_models.segmenters.decoding import decode_detections, decode_regions


def detect(rows, prototypes, size_hw, fitted_hw=(24, 32)):
    outputs = np.array(rows, np.float32).T[None], prototypes[None]
    return list(decode_detections(outputs, ("a", "b"), fitted_hw, size_hw, min_score=0.25))


@pytest.mark.parametrize("zoom", [1, 3])
def test_a_mask_decoded_in_its_box_equals_the_whole_map_enlarged_and_cropped(zoom):
    prototypes = (
        np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
    )  # the last rows are padding
    (found,) = detect([[20, 13, 30, 14, 0.1, 0.9, 1.0, -0.5]], prototypes, (24 * zoom, 32 * zoom))

    logits = torch.tensor(prototypes[0] - 0.5 * prototypes[1])[None, None]
    whole = functional.interpolate(logits, scale_factor=4 * zoom, mode="bilinear")[0, 0].numpy() > 0
    expected = Mask.from_array(whole).clipped(Window(5 * zoom, 6 * zoom, 32 * zoom, 20 * zoom))
    assert (found.label, found.score) == ("b", pytest.approx(0.9))
    assert found.mask.iou(expected) > 0.98


def test_one_object_is_counted_once_whatever_its_classes_but_a_nested_one_stays():
    rows = [[16, 12, 20, 20, 0.9, 0, 1], [17, 12, 20, 20, 0, 0.8, 1], [16, 12, 4, 4, 0, 0.5, 1]]
    unlikely, outside = [4, 4, 4, 4, 0.2, 0, 1], [16, 28, 4, 4, 0.9, 0, 1]
    found = detect([*rows, unlikely, outside], np.ones((1, 8, 8), np.float32), (24, 32))
    assert [(instance.label, instance.mask.area) for instance in found] == [("a", 400), ("b", 16)]


def test_nothing_likely_gives_nothing():
    assert detect([[4, 4, 4, 4, 0.2, 0, 1]], np.ones((1, 8, 8), np.float32), (24, 32)) == []


def test_regions_are_connected_components_without_specks_or_padding():
    logits = np.zeros((1, 3, 32, 32), np.float32)
    logits[0, 0] = 2
    logits[0, 1, 2:8, 2:8] = logits[0, 1, 2:8, 20:30] = logits[0, 2, 12, 12] = logits[0, 2, 24:] = 4
    found = list(decode_regions([logits], ("a", "b"), (24, 32), (48, 64), min_score=0))
    assert [(i.label, i.mask.box_xyxy) for i in found] == [("a", (4, 4, 16, 16)), ("a", (40, 4, 60, 16))]
    assert found[0].score == pytest.approx(np.exp(4) / (np.exp(4) + np.exp(2) + 1), abs=0.02)


def test_no_number_of_objects_is_too_many():
    rows = [[8 * x + 4, 8 * y + 4, 6, 6, 0.3, 0, 1] for x in range(40) for y in range(40)]
    assert len(detect(rows, np.ones((1, 80, 80), np.float32), (320, 320), (320, 320))) == 1600
