import copy
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window
from maskloop_models.sam2 import Example, Prompt, load_sam2
from maskloop_models.sam2.clicker import ClickScores, evaluate_decoder, with_next_click
from maskloop_models.sam2.sampling import ClickSampler, ProposedPrompt
from maskloop_models.sam2.tuning import tune_decoder


def without_rind(example):
    """A labelling convention that stock SAM2 cannot know."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (15, 15))
    masks = [
        Mask.from_array(cv2.erode(m.to_array(example.size_hw).view(np.uint8), disc)) for m in example.masks
    ]
    return example._replace(masks=masks)


@pytest.fixture(scope="module")
def tuned(sam, examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning") / "decoder"
    tune_decoder(sam, [without_rind(example) for example in examples[:2]], folder, steps=50)
    return folder


def test_a_tuned_decoder_needs_fewer_clicks_on_a_new_image(sam, examples, tuned):
    val = [without_rind(examples[2])]
    before, after = evaluate_decoder(sam.decoder, val), evaluate_decoder(sam.load_decoder(tuned), val)
    assert after.clicks < 0.75 * before.clicks
    assert after.no_worse_than(before)


def test_both_runtimes_load_a_tuned_decoder(sam, examples, tuned):
    features, size_hw, (mask, *_) = examples[2]
    in_openvino, in_torch, stock = (
        decoder.decode(features, size_hw, [Prompt(mask.box_xyxy)])[0].mask
        for decoder in (
            sam.load_decoder(tuned),
            load_sam2(device="torch-cpu").load_decoder(tuned),
            sam.decoder,
        )
    )
    assert in_openvino.iou(in_torch) > 0.98 > in_openvino.iou(stock)


def test_a_decoder_tuned_without_openvino_serves_on_a_cpu(sam, examples, tuned, tmp_path):
    moved = shutil.copytree(tuned, tmp_path / "moved", ignore=shutil.ignore_patterns("*.xml", "*.bin"))
    networks = copy.copy(sam.networks)
    networks.folder = tmp_path / "cache" / "stock"
    here, there = sam.load_decoder(tuned), replace(sam, networks=networks).load_decoder(moved)

    features, size_hw, (mask, *_) = examples[2]
    first, second = (each.decode(features, size_hw, [Prompt(mask.box_xyxy)])[0] for each in (here, there))
    assert first.mask.iou(second.mask) > 0.99
    assert (here.folder, there.folder, sam.decoder.folder) == (tuned, moved, None)
    assert here.digest == there.digest != sam.decoder.digest == ""


def test_a_decoder_of_other_weights_is_refused(sam, tmp_path):
    (tmp_path / "sam2.json").write_text('{"version": 1, "weights": "0123456789ab"}')
    with pytest.raises(MaskloopError, match="no decoder for these SAM2 weights"):
        sam.load_decoder(tmp_path)


def test_nothing_is_tuned_or_evaluated_without_masks(sam, examples, tmp_path):
    empty = [examples[0]._replace(masks=[EMPTY_MASK])]
    with pytest.raises(MaskloopError, match="no masks"):
        tune_decoder(sam, empty, tmp_path / "decoder")
    with pytest.raises(MaskloopError, match="no masks"):
        evaluate_decoder(sam.decoder, empty)


@pytest.mark.parametrize("box", [Window(4999, 3999, 5000, 4000), Window(0, 0, 5000, 4000)])
def test_one_pixel_and_a_whole_frame_make_samples(box):
    sampler = ClickSampler([Example({}, (4000, 5000), [Mask.filled(box)])], (), np.random.default_rng(0))
    for _ in range(3):
        for sample in sampler.take(2):
            assert sample.truth().any()
            assert sample.cells.counts.sum() == pytest.approx(64 * 64, rel=0.35)
            sampler.follow_up(sample, sample.truth() - 0.5, iou=0)


def test_the_labeller_clicks_the_middle_of_the_largest_error():
    truth = Mask.filled(Window(10, 10, 31, 31))
    first = with_next_click(None, truth, EMPTY_MASK)
    assert first == Prompt(None, ((20.5, 20.5),), (True,))
    second = with_next_click(first, truth, Mask.filled(Window(13, 10, 52, 31)))
    assert second == Prompt(None, ((20.5, 20.5), (41.5, 20.5)), (True, False))


def test_better_clicks_do_not_excuse_worse_boxes():
    before = ClickScores(clicks=3, box_iou=0.8, box_gestures=2)
    assert not ClickScores(clicks=2, box_iou=0.6, box_gestures=3.5).no_worse_than(before)
    assert ClickScores(clicks=2, box_iou=0.78, box_gestures=2.2).no_worse_than(before)


def test_a_proposal_is_practised_with_its_box_and_sketch():
    example, sketch = (
        Example({}, (512, 1024), [mask := Mask.filled(Window(0, 0, 256, 128))]),
        np.zeros((64, 64)),
    )
    sketch[:16, :24] = 1  # it reaches too far
    proposal = ProposedPrompt(example, Prompt((0, 0, 384, 128), sketch=sketch), mask)
    sampler = ClickSampler([example], [proposal], np.random.default_rng(0))
    sample = next(each for _ in range(20) for each in sampler.take(1) if each.previous is not None)
    assert sample.prompt.box_xyxy == (0, 0, 96, 64)
    sketched, true = (sample.previous > 0).ravel(), sample.truth() > 0.5
    assert sketched[true].mean() > 0.95
    assert (sketched & ~true).sum() > 0.2 * true.sum()
