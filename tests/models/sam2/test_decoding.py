from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rescaling import resampled
from maskloop_models.sam2 import Prompt, load_sam2
from maskloop_models.sam2.masks import logits_to_mask
from maskloop_models.sam2.refinement import stages_of

ANY_BOX = Prompt((0, 0, 1, 1))


def middle(mask):
    x0, y0, x1, y1 = mask.box_xyxy
    return (x0 + x1) / 2, (y0 + y1) / 2


def click(xy):
    return Prompt(None, (xy,), (True,))


@pytest.mark.parametrize("scale", [0.5, 1, 6])
def test_a_click_or_a_box_finds_each_fruit_at_any_size(sam, examples, scale):
    features, native_hw, masks = examples[0]
    size_hw = int(native_hw[0] * scale), int(native_hw[1] * scale)
    for truth in (resampled(mask, native_hw, size_hw) for mask in masks):
        x0, y0, x1, y1 = truth.box_xyxy
        prompts = [click(middle(truth)), Prompt((x0, y0, x1, y1)), Prompt((x1, y1, x0, y0))]
        for answer in sam.decoder.decode(features, size_hw, prompts):
            assert answer.mask.iou(truth) > 0.9
            assert 0.8 < answer.score <= 1


def test_a_click_at_one_end_finds_all_of_a_long_object(sam):
    rgb = np.full((400, 900, 3), (90, 60, 40), np.uint8)
    leaf = cv2.ellipse(np.zeros((400, 900), np.uint8), ((450, 200), (820, 70), 12), 1, cv2.FILLED)
    rgb[leaf > 0] = 70, 190, 60
    [answer] = sam.decoder.decode(sam.encoder.encode(rgb), (400, 900), [click((130, 132))])
    assert answer.mask.iou(Mask.from_array(leaf)) > 0.9


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_a_sketch_picks_one_of_two_leaves_that_share_a_box(device):
    rgb, leaves = np.full((512, 512, 3), (90, 60, 40), np.uint8), []
    for angle, colour in ((45, (70, 190, 60)), (-45, (150, 200, 50))):
        leaves.append(
            cv2.ellipse(np.zeros((512, 512), np.uint8), ((256, 256), (500, 70), angle), 1, cv2.FILLED)
        )
        rgb[leaves[-1] > 0] = colour
    sam, box = load_sam2(device=device), Mask.from_array(leaves[0]).box_xyxy
    sketches = [
        cv2.resize(leaf.astype(np.float32), (32, 32), interpolation=cv2.INTER_AREA) for leaf in leaves
    ]
    answers = sam.decoder.decode(
        sam.encoder.encode(rgb), (512, 512), [Prompt(box, sketch=s) for s in sketches]
    )
    for answer, leaf in zip(answers, leaves, strict=True):
        assert answer.mask.iou(Mask.from_array(leaf)) > 0.75


def test_later_clicks_are_obeyed_even_against_the_image(sam, examples):
    features, size_hw, (truth, *_) = examples[0]
    x, y = middle(truth)
    off, on = (x + 25, y), (truth.box_xyxy.x0 - 6, y)
    [answer] = sam.decoder.decode(features, size_hw, [Prompt(None, ((x, y), off, on), (True, False, True))])
    assert [answer.mask.contains(*xy) for xy in ((x, y), off, on)] == [True, False, True]


def test_concurrent_prompts_on_different_images_give_the_serial_answers(sam, examples):
    jobs = [(f, hw, [Prompt(m.box_xyxy), click(middle(m))]) for f, hw, masks in examples for m in masks]
    serial = [sam.decoder.decode(*job) for job in jobs]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda job: sam.decoder.decode(*job), jobs[::-1])) == serial[::-1]


def test_odd_prompts_give_masks_inside_the_image(sam, examples):
    features, (height, width), _ = examples[0]
    prompts = [
        Prompt((-500, -500, 5000, 5000)),
        Prompt((10, 10, 10, 10)),
        click((width + 900, -40)),
        Prompt(None, ((5, 5),), (False,)),
        Prompt(None, ((50, 50), (50, 50)), (True, False)),
    ]
    assert sam.decoder.decode(features, (height, width), []) == []
    for answer in sam.decoder.decode(features, (height, width), prompts):
        x0, y0, x1, y1 = answer.mask.box_xyxy
        assert 0 <= x0 <= x1 <= width
        assert 0 <= y0 <= y1 <= height


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "empty"),
        ((None, ((1, 2),), ()), "one sign for each"),
        (((0, 0, float("nan"), 5),), "coordinate"),
        ((None, ((1, 2),) * 101, (True,) * 101), "more than 100"),
    ],
)
def test_a_malformed_prompt_is_refused(arguments, cause):
    with pytest.raises(MaskloopError, match=cause):
        Prompt(*arguments)


@pytest.mark.parametrize(
    ("box", "positive", "clicks"),
    [
        (None, (True,), [1]),
        (None, (False, True), [2]),
        (None, (True,) * 5, [3, 4, 5]),
        ((0, 0, 9, 9), (), [0]),
        ((0, 0, 9, 9), (False,), [0, 1]),
    ],
)
def test_only_the_last_stages_that_name_an_object_are_replayed(box, positive, clicks):
    stages = stages_of(Prompt(box, ((1, 1),) * len(positive), positive))
    assert [len(stage.points_xy) for stage in stages] == clicks


@pytest.mark.parametrize("seed", range(12))
def test_enlarging_a_crop_equals_enlarging_the_whole_grid(seed):
    rng = np.random.default_rng(seed)
    size_hw = tuple(rng.integers(60, 1500, 2).tolist())
    rows, columns = np.mgrid[:256, :256]
    (y, x), radius = rng.uniform(0, 256, 2), rng.uniform(10, 80)
    logits = (radius - np.hypot(rows - y, columns - x)).astype(np.float32)
    expected = Mask.from_array(cv2.resize(logits, size_hw[::-1]) > 0)
    x0, y0 = max(int(x - radius) - 3, 0), max(int(y - radius) - 3, 0)
    assert logits_to_mask(logits[y0:, x0:], (x0, y0), size_hw, ANY_BOX).iou(expected) > 0.9999


def test_specks_and_pinholes_go_unless_they_were_clicked():
    logits = np.full((256, 256), -5, np.float32)
    logits[50:100, 50:100] = logits[150:170, 150:170] = logits[10, 200] = 5
    logits[60, 60] = logits[80:90, 80:90] = -5
    speck, pinhole, piece, hole = (200.5, 10.5), (60.5, 60.5), (160, 160), (85, 85)
    cleaned = logits_to_mask(logits, (0, 0), (256, 256), ANY_BOX)
    assert [cleaned.contains(*xy) for xy in (speck, pinhole, piece, hole)] == [False, True, True, False]
    clicked = logits_to_mask(logits, (0, 0), (256, 256), Prompt(None, (speck, pinhole), (True, False)))
    assert clicked == Mask.from_array(logits > 0)


def test_no_positive_logit_means_an_empty_mask():
    assert not logits_to_mask(np.full((16, 16), -1, np.float32), (0, 0), (100, 100), ANY_BOX)


@pytest.mark.parametrize("scale", [0.3, 1, 6])
def test_a_click_corrects_a_previous_mask_in_one_stage(sam, examples, scale):
    features, native_hw, masks = examples[0]
    size_hw = int(native_hw[0] * scale), int(native_hw[1] * scale)
    kept, dropped = (resampled(mask, native_hw, size_hw) for mask in masks[:2])
    prompt = Prompt(None, (middle(kept), middle(dropped)), (True, False), previous=kept | dropped)
    assert stages_of(prompt) == [prompt]
    assert sam.decoder.decode(features, size_hw, [prompt])[0].mask.iou(kept) > 0.85
