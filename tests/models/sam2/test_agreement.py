"""Both runtimes against transformers' own forward pass in float32."""

import shutil
from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Window
from maskloop_core.images import read_rgb
from maskloop_models.runtimes import openvino_linear_int8
from maskloop_models.runtimes.openvino_conversion import convert_checked
from maskloop_models.runtimes.openvino_setup import has_fast_int8
from maskloop_models.sam2 import Encoder, Prompt, load_sam2
from maskloop_models.sam2.device_masks import logits_to_masks
from maskloop_models.sam2.encoder import stretch_to_input
from maskloop_models.sam2.inputs import (
    LOGITS_OF_CELL,
    cell_inputs,
    cells_around,
    previous_inputs,
    prompt_inputs,
)
from maskloop_models.sam2.int8_encoder import convert_int8_encoder
from maskloop_models.sam2.masks import logits_to_mask
from maskloop_models.sam2.pretrained import read_model

SQUARE_HW = (1024, 1024)


@pytest.fixture(scope="module")
def model(sam):
    return read_model(sam.weights.folder)


@pytest.fixture(scope="module")
def in_torch():
    return load_sam2(device="torch-cpu")


@pytest.fixture(scope="module")
def rgb(demo):
    return read_rgb(demo.samples[0].path)


@pytest.fixture(scope="module")
def embedding(model, rgb):
    pixels = (stretch_to_input(rgb) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return model.get_image_embeddings(torch.tensor(pixels).float().permute(2, 0, 1)[None])


@pytest.fixture(scope="module")
def features(embedding):
    levels = (level[0].permute(1, 2, 0).contiguous().numpy() for level in embedding)
    return dict(zip(("fine", "medium", "coarse"), levels, strict=True))


def relative_error(got, expected):
    return np.abs(got - expected).mean() / np.abs(expected).mean()


def test_every_encoder_gives_the_reference_features(sam, in_torch, rgb, features):
    without_bf16 = Encoder("", sam.networks.encoder(precision="f32"))
    ways = (in_torch.encoder, 0.001), (without_bf16, 0.001), (sam.exact_encoder, 0.04), (sam.encoder, 0.2)
    for encoder, tolerance in ways:
        got = encoder.encode(rgb)
        for level, expected in features.items():
            assert (got[level].shape, got[level].dtype) == (expected.shape, np.float16)
            assert relative_error(got[level], expected) < tolerance


@pytest.mark.parametrize(
    ("prompt", "corrects"),
    [
        (Prompt(None, ((300, 400),), (True,)), False),
        (Prompt((200, 300, 420, 500)), False),
        (Prompt((200, 300, 420, 500), ((300, 400), (210, 310)), (True, False)), True),
    ],
)
def test_both_decoders_give_the_reference_logits(sam, in_torch, model, embedding, features, prompt, corrects):
    mask = np.random.default_rng(0).normal(0, 5, (256, 256)).astype(np.float32)
    expected = model(
        image_embeddings=embedding,
        input_boxes=torch.tensor([[prompt.box_xyxy]]).float() if prompt.box_xyxy else None,
        input_points=torch.tensor([[prompt.points_xy]]).float() if prompt.points_xy else None,
        input_labels=torch.tensor([[prompt.positive]]).long() if prompt.points_xy else None,
        input_masks=torch.tensor(mask)[None, None] if corrects else None,
    )
    cells, order = cells_around(Window(0, 0, 64, 64)), LOGITS_OF_CELL.ravel()
    inputs = (
        *cell_inputs({level: array.astype(np.float16) for level, array in features.items()}, cells),
        *previous_inputs([mask.ravel()[order] if corrects else None], len(cells.ids)),
        *prompt_inputs([prompt], SQUARE_HW, sam.decoder.frequencies),
    )
    for decoder, tolerance in ((in_torch.decoder, 0.001), (sam.decoder, 0.04)):
        logits, scores = decoder.graph(*inputs)
        assert (
            relative_error(logits[0, 1:], expected.pred_masks[0, 0].flatten(1).numpy()[:, order]) < tolerance
        )
        assert scores[0, 1:] == pytest.approx(expected.iou_scores[0, 0].numpy(), abs=tolerance)


def test_a_device_and_a_cpus_batches_give_the_masks_of_single_prompts(sam, in_torch, examples):
    features, size_hw, masks = examples[0]
    prompts = []
    for mask in masks[:3]:
        x0, y0, x1, y1 = mask.box_xyxy
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        prompts += [
            Prompt(mask.box_xyxy),
            Prompt(None, ((x, y),), (True,)),
            Prompt(None, ((x, y), (x0, y0)), (True, False)),
            Prompt(None, ((x, y), (x0 - 6, y)), (True, True), previous=mask),
        ]
    singly = [sam.decoder.decode(features, size_hw, [prompt])[0] for prompt in prompts]
    on_device = in_torch.decoder.decode(features, size_hw, prompts)
    batched = sam.decoder.decode(features, size_hw, prompts * 5)
    assert min(a.mask.iou(b.mask) for a, b in zip(on_device, singly, strict=True)) > 0.95
    assert min(a.mask.iou(b.mask) for a, b in zip(batched, singly * 5, strict=True)) > 0.99
    assert all(
        each.mask.contains(*p.points_xy[1]) for each, p in zip(on_device[3::4], prompts[3::4], strict=True)
    )


@pytest.mark.parametrize("size_hw", [(100, 180), (1300, 900)])
def test_a_device_finishes_masks_as_a_cpu_does(size_hw):
    rng = np.random.default_rng(0)
    noise = [cv2.GaussianBlur(rng.normal(size=(256, 256)), (0, 0), sigma) for sigma in (1, 2, 2, 9, 2)]
    logits = np.float32(
        [each / each.std() - level for each, level in zip(noise, (0, -1, 2, 1, 9), strict=True)]
    )
    rows, columns = rng.integers(0, 256, (2, len(logits), 50))
    clicks_xy = (np.stack([columns, rows], axis=2) + 0.5) * size_hw[::-1] / 256
    found = logits_to_masks(torch.tensor(logits), torch.tensor(256 * rows + columns), size_hw)
    for mask, its_logits, xy in zip(found, logits, clicks_xy, strict=True):
        expected = logits_to_mask(its_logits, (0, 0), size_hw, Prompt(None, tuple(xy), (True,) * len(xy)))
        assert (mask - expected).area + (expected - mask).area <= 3
    assert not found[-1]


class Transfers(TorchFunctionMode):
    """Counts the calls that would move data to or from a GPU, and their bytes."""

    def __init__(self):
        super().__init__()
        self.calls, self.bytes = Counter(), Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.__name__
        if name in ("tensor", "as_tensor", "new_tensor", "to"):
            self.calls["up"] += 1
            self.bytes["up"] += result.nbytes
        elif name in ("cpu", "tolist", "item", "equal", "__bool__", "__int__", "__float__", "__index__"):
            self.calls["down"] += 1
            self.bytes["down"] += 1 if name == "equal" else args[0].nbytes
        return result


def test_features_and_logits_stay_on_the_device(in_torch, examples):
    features, size_hw, masks = examples[1]
    boxes = [Prompt(mask.box_xyxy) for mask in masks[:4]]
    x0, y0, x1, y1 = masks[0].box_xyxy
    clicks = Prompt(None, (((x0 + x1) / 2, (y0 + y1) / 2), (x0, y0), (x1, y1)), (True, False, False))

    def transfers(prompts):
        # A tensor that is made without naming its device would lie on "meta", and fail as it would on a GPU.
        with torch.device("meta"), Transfers() as counted:
            assert all(each.mask for each in in_torch.decoder.decode(dict(features), size_hw, prompts))
        return counted

    first, one, four, replayed = map(transfers, (boxes[:1], boxes[:1], boxes, [clicks]))
    assert first.bytes["up"] - one.bytes["up"] > sum(level.nbytes for level in features.values())
    assert (one.calls["up"], four.calls["up"]) == (6, 6)
    assert replayed.calls["up"] <= 6 + 2 * 4 + 2  # two more stages, each of which may have to obey a click
    # A summary of each stage, the boxes, the masks, and a flag for every four steps of finding the pieces.
    assert max(one.calls["down"], four.calls["down"], replayed.calls["down"] - 2) <= 6
    for counted in (one, four, replayed):
        assert counted.bytes.total() < 256 * 256  # a quarter of one mask's logits


@pytest.mark.slow
def test_an_int8_encoder_that_strays_is_not_kept(sam, model, tmp_path, monkeypatch):
    for file in sam.networks.folder.glob("encoder.*"):
        shutil.copy(file, tmp_path)
    monkeypatch.setattr(openvino_linear_int8, "_HEADROOM", 50)
    convert_int8_encoder(model, tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"encoder.xml", "encoder.bin"}


@pytest.mark.skipif(not has_fast_int8(), reason="only x86-64 gets the int8 encoder")
def test_the_int8_encoder_is_the_default_and_gives_the_exact_ones_masks(sam, examples, rgb):
    features, size_hw, masks = examples[0]
    boxes = [Prompt(mask.box_xyxy) for mask in masks]
    found, expected = (
        sam.decoder.decode(each, size_hw, boxes) for each in (features, sam.exact().encoder.encode(rgb))
    )
    assert sam.encoder.key == f"{sam.exact().encoder.key}-int8"
    assert min(a.mask.iou(b.mask) for a, b in zip(found, expected, strict=True)) > 0.97


def test_a_graph_that_differs_from_pytorch_is_refused(tmp_path):
    class Untraceable(torch.nn.Module):
        def forward(self, x):
            return (x * (2 if torch.jit.is_tracing() else 1),)

    with pytest.raises(MaskloopError, match="wrongly on this CPU"):
        convert_checked(Untraceable(), [np.ones(4, np.float32)], [[4]], tmp_path / "graph.xml")
