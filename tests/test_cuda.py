"""What only a GPU can check. Each result is compared with the CPU's, or with the truth."""

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from maskloop_core.geometry.mask import Mask
from maskloop_core.images import read_rgb
from maskloop_core.images.tiles import Tile
from maskloop_core.metrics.precision import mean_ap
from maskloop_core.progress import silent
from maskloop_models import load
from maskloop_models.detectors.catalog import build_detector
from maskloop_models.detectors.interface import TileSample
from maskloop_models.encoders.dinov2 import Dinov2
from maskloop_models.runtimes.pytorch import PyTorchRuntime
from maskloop_models.sam2 import Example, Prompt, load_sam2
from maskloop_models.sam2.clicker import evaluate_decoder
from maskloop_models.sam2.tuning import tune_decoder
from maskloop_models.segmenters.catalog import ARCHITECTURES
from maskloop_training.training import TrainingSettings, train
from tests.training.shapes import make_shapes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture(scope="module")
def sam():
    return load_sam2()


def test_sam2_takes_the_gpu_and_gives_the_masks_that_float32_does(sam, demo):
    sample = demo.samples[0]
    rgb, prompts = read_rgb(sample.path), []
    for x0, y0, x1, y1 in (each.mask.box_xyxy for each in sample.instances):
        middle = (x0 + x1) / 2, (y0 + y1) / 2
        prompts += [Prompt((x0, y0, x1, y1)), Prompt(None, (middle, (x0, y0)), (True, False))]
    reference = load_sam2(device="torch-cpu")
    expected = reference.decoder.decode(reference.encoder.encode(rgb), sample.size_hw, prompts)
    features = sam.encoder.encode(rgb)
    together = sam.decoder.decode(features, sample.size_hw, prompts)
    singly = [sam.decoder.decode(features, sample.size_hw, [prompt])[0] for prompt in prompts]

    assert sam.device == "cuda"
    for answers in (together, singly):
        assert min(a.mask.iou(b.mask) for a, b in zip(answers, expected, strict=True)) > 0.97


def test_the_decoder_learns_on_the_gpu(sam, demo, tmp_path):
    sample = demo.samples[0]
    upper_halves = []
    for each in sample.instances:
        pixels = each.mask.to_array(sample.size_hw)
        pixels[(each.mask.box_xyxy.y0 + each.mask.box_xyxy.y1) // 2 :] = False
        upper_halves.append(Mask.from_array(pixels))
    examples = [Example(sam.encoder.encode(read_rgb(sample.path)), sample.size_hw, upper_halves)]
    tune_decoder(sam, examples, tmp_path / "decoder")
    assert (
        evaluate_decoder(sam.load_decoder(tmp_path / "decoder"), examples).clicks
        < evaluate_decoder(sam.decoder, examples).clicks
    )


def test_dinov2_and_the_default_detector_run_on_the_gpu(sam, demo):
    sample = demo.samples[0]
    tile, rgb = TileSample(sample.name, Tile(sample.path), sample.instances), read_rgb(sample.path)
    features = sam.encoder.encode(rgb) | Dinov2("cuda").encode(rgb)
    detector, on_cpu = build_detector("default", "cuda"), build_detector("default", "cpu")
    detector.fit([tile], lambda _: features, 0.2, 0, silent)
    on_cpu.restore(detector.tensors(), detector.labels)
    assert next(detector.network.parameters()).is_cuda
    for each in (detector, on_cpu):
        found = torch.tensor([detection.box_xyxy for detection in each.detect(features)])
        assert box_iou(tile.unit_boxes(), found).amax(dim=1).median() > 0.5


def test_the_yolo_detector_learns_on_the_gpu(demo):
    sample = demo.samples[0]
    tile, detector = (
        TileSample(sample.name, Tile(sample.path), sample.instances),
        build_detector("yolo", "cuda"),
    )
    features = {"pixels": read_rgb(sample.path)}
    detector.fit([tile], lambda _: features, 0.04, 0, silent)
    found = torch.tensor([detection.box_xyxy for detection in detector.detect(features)])
    assert box_iou(tile.unit_boxes(), found).amax(dim=1).min() > 0.5


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_segmenter_overfits_in_mixed_precision_and_predicts_as_on_the_cpu(model, tmp_path):
    shapes = make_shapes(tmp_path / "images")
    run = train(shapes, tmp_path / "run", TrainingSettings(model, epochs=100, imgsz=96, pretrained=False))
    predictor, images = load(run.folder), np.random.default_rng(0).random((1, 3, 96, 96), np.float32)

    assert predictor.runtime.description == "PyTorch on CUDA"
    assert mean_ap((each.instances, predictor.predict(each.path)) for each in shapes.samples)[0] > 0.9
    on_cpu = PyTorchRuntime(run.load_network())
    for found, expected in zip(predictor.runtime(images), on_cpu(images), strict=True):
        assert np.abs(found - expected).mean() < 0.01 * np.abs(expected).mean()
