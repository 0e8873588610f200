"""Time file to masks for a run on each of its runtimes, beside its paper's baseline in stock PyTorch.

python -m benchmarks.segmenter_speed RUN BASELINE_RUN TEST_DATASET [--scores]

The runs are those of segmenter_accuracy.py, after `maskloop deploy` for each format to be timed.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

import maskloop
from maskloop.inference.sources import in_order, streams_for
from maskloop_core.formats import read_dataset
from maskloop_models import load
from maskloop_models.segmenters.framing import fitted_hw
from maskloop_models.segmenters.run import Run
from maskloop_training.evaluation import compare, headline_scores

ROUNDS = 3  # the median leaves out the first, which compiles and warms up


def stock_yolo(baseline: Run) -> Callable[[Path], object]:
    """Ultralytics' own fused model and predictor, with the baseline's weights and full-size masks."""
    config, weights = baseline.config, baseline.load_network().state_dict()
    from ultralytics.models.yolo.segment import SegmentationPredictor
    from ultralytics.nn.tasks import SegmentationModel, yaml_model_load

    narrowed = config.model == "alss-yolo-seg"
    layers = yaml_model_load("yolov8n-seg.yaml" if narrowed else "yolo11n-seg.yaml")
    if narrowed:
        layers["scales"]["n"] = [0.33, 0.16, 1024]
    model = SegmentationModel(layers, nc=len(config.classes), verbose=False)
    model.load_state_dict(weights)
    options = {
        "imgsz": config.imgsz,
        "conf": config.min_score,
        "iou": 0.5,
        "agnostic_nms": True,
        "rect": True,
    }
    threads = torch.get_num_threads()
    predictor = SegmentationPredictor(
        overrides=options | {"retina_masks": True, "save": False, "verbose": False}
    )
    predictor.setup_model(model, verbose=False)
    torch.set_num_threads(threads)  # it holds one core back, which would flatter the others
    return predictor


def stock_deeplab(baseline: Run) -> Callable[[Path], object]:
    network = baseline.load_network()

    @torch.inference_mode()
    def predict(path: Path) -> object:
        image = Image.open(path).convert("RGB")
        size_hw = image.height, image.width
        small = np.array(
            image.resize(fitted_hw(size_hw, baseline.config.imgsz)[::-1], Image.Resampling.BILINEAR)
        )
        logits = network(torch.from_numpy(small).permute(2, 0, 1)[None] / 255)
        return functional.interpolate(logits, size_hw, mode="bilinear").max(dim=1).indices

    return predict


def one_by_one(predict: Callable[[Path], object], paths: list[Path]) -> Callable[[], object]:
    return lambda: [predict(path) for path in paths]


def median_ms(contenders: dict[str, Callable[[], object]], images: int) -> dict[str, float]:
    milliseconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            started = time.perf_counter()
            contender()
            milliseconds[name].append(1000 * (time.perf_counter() - started) / images)
    return {name: statistics.median(times) for name, times in milliseconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "baseline", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scores", action="store_true", help="score each runtime instead of timing it")
    given = parser.parse_args()
    run, baseline, samples = Run.open(given.run), Run.open(given.baseline), read_dataset(given.test).samples
    deployed = [name for name in ("onnx", "openvino", "openvino-int8") if run.deployed(name).exists()]
    predictors = {name: load(run.folder, name) for name in ("pytorch", *deployed)}
    if given.scores:
        for predictor in predictors.values():
            scores = headline_scores(run.config, samples, compare(predictor, samples))
            print(
                f"{predictor.runtime.description:16}",
                *(f"{name} {value:.4f}" for name, value in scores.items()),
            )
        return

    paths = [sample.path for sample in samples]

    stock = (stock_deeplab if run.config.semantic else stock_yolo)(baseline)
    contenders = {"stock baseline": one_by_one(stock, paths)}
    for predictor in predictors.values():
        contenders[predictor.runtime.description] = one_by_one(predictor.predict, paths)
    # As the command takes a folder: several images at once, each on its share of the cores.
    side_by_side = maskloop.load(run.folder, runtime="openvino", streams=streams_for(paths))
    contenders["OpenVINO, folder"] = lambda: list(in_order(side_by_side.predict, paths, side_by_side.threads))
    medians = median_ms(contenders, len(paths))
    for name, median in medians.items():
        print(f"{name:16} {median:6.1f} ms an image  {medians['stock baseline'] / median:4.1f}x")


if __name__ == "__main__":
    main()
