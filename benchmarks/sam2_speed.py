"""SAM2's speed and accuracy beside stock PyTorch, in one run.

python -m benchmarks.sam2_speed speed DATASET [--int8 FOLDER] [--device cuda]
python -m benchmarks.sam2_speed accuracy DATASET [--int8 FOLDER] [--device cuda]
python -m benchmarks.sam2_speed calibrate DATASET FOLDER   makes that folder
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import typer

from benchmarks.stock import StockSam2
from maskloop_core.dataset import Sample
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.images import read_rgb
from maskloop_core.images.tiles import Tile
from maskloop_models.sam2 import Encoder, Features, Prompt, Sam2, load_sam2
from maskloop_models.sam2.calibration import calibrate_encoder
from maskloop_models.sam2.clicker import with_next_click

app = typer.Typer(help=__doc__)


@app.command()
def calibrate(dataset: Path, folder: Path) -> None:
    images = [sample.path for sample in read_dataset(dataset).samples]
    print(
        calibrate_encoder(load_sam2(device="cpu"), [*map(Tile, images)], folder),
        f"{time.process_time():.0f} CPU s",
    )


@app.command()
def speed(dataset: Path, int8: Path | None = None, repeats: int = 5, device: str = "cpu") -> None:
    """Time the first image and its objects. Medians, with the two sides taking turns."""
    sample = read_dataset(dataset).samples[0]
    sam, stock, rgb = load_sam2(device=device), StockSam2(device), read_rgb(sample.path)
    print("| Work | Stock PyTorch | maskloop | Ratio |\n|---|---|---|---|")

    encoders = _encoders(sam, int8)
    works = [partial(encoder.encode, rgb) for encoder in encoders.values()]
    theirs, *ours = _median_ms([partial(stock.encode, rgb), *works], repeats)
    for name, ms in zip(encoders, ours, strict=True):
        _row(f"Encode, {name}", theirs, ms)

    features, embedding = sam.encoder.encode(rgb), stock.encode(rgb)
    masks = sorted((each.mask for each in sample.instances), key=lambda mask: mask.area)
    _click_rows(sam, stock, features, embedding, masks, sample.size_hw, 2 * repeats)

    boxes = [Prompt(mask.box_xyxy) for mask in islice(cycle(masks), 100)]

    def in_batches(size: int, count: int) -> None:
        for start in range(0, count, size):
            stock.decode(embedding, sample.size_hw, boxes[start : start + size])

    sizes = (1, 2, 4, 8, 16) if device == "cpu" else (16, 32, 64, 100)
    best = sizes[np.argmin(_median_ms([partial(in_batches, size, max(sizes)) for size in sizes], 1))]
    works = [partial(in_batches, best, 100), partial(sam.decoder.decode, features, sample.size_hw, boxes)]
    _row(f"100 boxes (PyTorch is best in batches of {best})", *_median_ms(works, 2))


@app.command()
def accuracy(dataset: Path, int8: Path | None = None, images: int = 10, device: str = "cpu") -> None:
    """Mean IoU with the true masks of the first images, from the true boxes."""
    sam, stock = load_sam2(device=device), StockSam2()
    samples = read_dataset(dataset).samples[:images]
    truths = [each.mask for sample in samples for each in sample.instances]

    def by_stock(sample: Sample) -> list[Mask]:
        embedding = stock.encode(read_rgb(sample.path))
        return [Mask.from_array(stock.decode(embedding, sample.size_hw, [box])[0]) for box in _boxes(sample)]

    def by_ours(encoder: Encoder, sample: Sample) -> list[Mask]:
        features = encoder.encode(read_rgb(sample.path))
        return [each.mask for each in sam.decoder.decode(features, sample.size_hw, _boxes(sample))]

    print(f"{len(truths)} objects\n\n| Encoder | Mean IoU |\n|---|---|")
    ways = {name: partial(by_ours, encoder) for name, encoder in _encoders(sam, int8).items()}
    for name, segment in {"Float32 PyTorch": by_stock, **ways}.items():
        masks = [mask for sample in samples for mask in segment(sample)]
        print(f"| {name} | {statistics.fmean(map(Mask.iou, masks, truths)):.4f} |")


def _encoders(sam: Sam2, int8: Path | None) -> dict[str, Encoder]:
    """Float32 is what a CPU without bf16 runs."""
    if sam.device != "cpu":
        return {sam.networks.precision: sam.encoder}
    float32 = sam.networks.encoder(precision="f32")
    encoders = {"f32": Encoder("f32", float32), sam.networks.precision: sam.encoder}
    if int8 and (calibrated := sam.calibrated(int8).encoder) is not sam.encoder:
        encoders["int8"] = calibrated
    return encoders


def _boxes(sample: Sample) -> list[Prompt]:
    return [Prompt(each.mask.box_xyxy) for each in sample.instances]


def _click_rows(
    sam: Sam2,
    stock: StockSam2,
    features: Features,
    embedding: object,
    masks: list[Mask],
    native_hw: tuple[int, int],
    repeats: int,
) -> None:
    """An editor gives a third click with the mask that it corrects. Without that, the clicks are replayed."""
    for frame, size_hw in (("1 MP", (864, 1152)), ("20 MP", (3648, 5472))):
        median, largest = (resampled(masks[index], native_hw, size_hw) for index in (len(masks) // 2, -1))
        (shown,) = sam.decoder.decode(features, size_hw, [_clicks(largest, 2)])
        for work, prompt in {
            "Click 1 on the median object": _clicks(median, 1),
            "Click 1 on the largest object": _clicks(largest, 1),
            "Click 3 on it, from an editor": replace(_clicks(largest, 3), previous=shown.mask),
            "Click 3 on it, replayed": _clicks(largest, 3),
        }.items():
            works = [
                partial(stock.decode, embedding, size_hw, [prompt]),
                partial(sam.decoder.decode, features, size_hw, [prompt]),
            ]
            _row(f"{work}, {frame}", *_median_ms(works, repeats))


def _clicks(mask: Mask, count: int) -> Prompt:
    prompt, rng = None, np.random.default_rng(0)
    for _ in range(count):
        prompt = with_next_click(prompt, mask, EMPTY_MASK, rng)
    return prompt


def _median_ms(works: list[Callable[[], object]], repeats: int) -> list[float]:
    """The first turn only warms up."""
    times = np.zeros((repeats + 1, len(works)))
    for turn, index in np.ndindex(times.shape):
        time.sleep(0.02)  # PyTorch's threads spin for a while after its turn
        started = time.perf_counter()
        works[index]()
        times[turn, index] = time.perf_counter() - started
    return (1000 * np.median(times[1:], axis=0)).tolist()


def _row(work: str, theirs_ms: float, ours_ms: float) -> None:
    print(f"| {work} | {theirs_ms:,.0f} ms | {ours_ms:,.1f} ms | {theirs_ms / ours_ms:.1f}x |", flush=True)


if __name__ == "__main__":
    app()
