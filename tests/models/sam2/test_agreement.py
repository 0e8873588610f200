"""Both runtimes against transformers' own forward pass in float32."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import read_rgb
from maskloop_models.runtimes.openvino_conversion import convert_checked
from maskloop_models.sam2 import Encoder, Prompt, load_sam2
from maskloop_models.sam2.encoder import stretch_to_input
from maskloop_models.sam2.inputs import (
    LOGITS_OF_CELL,
    cell_inputs,
    cells_around,
    previous_inputs,
    prompt_inputs,
)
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
    for encoder, tolerance in ((in_torch.encoder, 0.001), (without_bf16, 0.001), (sam.encoder, 0.04)):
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


def test_batches_of_mixed_prompts_match_the_windowed_masks(sam, in_torch, examples):
    features, size_hw, masks = examples[0]
    prompts = []
    for mask in masks[:3]:
        x0, y0, x1, y1 = mask.box_xyxy
        middle = (x0 + x1) / 2, (y0 + y1) / 2
        prompts += [
            Prompt(mask.box_xyxy),
            Prompt(None, (middle,), (True,)),
            Prompt(None, (middle, (x0, y0)), (True, False)),
        ]
    batched = replace(in_torch.decoder, batch_size=2).decode(features, size_hw, prompts)
    windowed = sam.decoder.decode(features, size_hw, prompts)
    assert min(Mask.iou(a.mask, b.mask) for a, b in zip(batched, windowed, strict=True)) > 0.97


def test_a_graph_that_differs_from_pytorch_is_refused(tmp_path):
    class Untraceable(torch.nn.Module):
        def forward(self, x):
            return (x * (2 if torch.jit.is_tracing() else 1),)

    with pytest.raises(MaskloopError, match="wrongly on this CPU"):
        convert_checked(Untraceable(), [np.ones(4, np.float32)], [[4]], tmp_path / "graph.xml")
