"""SAM2's speed and accuracy beside stock PyTorch, in one run.

python -m benchmarks.sam2_speed speed DATASET [--device cuda]
python -m benchmarks.sam2_speed accuracy DATASET... [--stock] [--device cuda]
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import typer

from benchmarks.stock import StockSam2
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.images import read_rgb
from maskloop_models.sam2 import DEFAULT_MODEL, Encoder, Features, Prompt, Sam2, load_sam2
from maskloop_models.sam2.clicker import with_next_click

_OBJECTS_PER_IMAGE = 20

app = typer.Typer(help=__doc__)


@app.command()
def speed(dataset: Path, repeats: int = 5, device: str = "cpu") -> None:
    """Time the first image and its objects. Medians, with the two sides taking turns."""
    sample = read_dataset(dataset).samples[0]
    sam, stock, rgb = load_sam2(device=device), StockSam2(device), read_rgb(sample.path)
    print("| Work | Stock PyTorch | maskloop | Ratio |\n|---|---|---|---|")

    encoders = _encoders(sam)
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
def accuracy(
    datasets: list[Path],
    images: int = 10,
    stock: bool = False,
    model: str = DEFAULT_MODEL,
    device: str = "cpu",
) -> None:
    """Mean IoU with the true masks of evenly spaced images, from each one's box and from its middle."""
    sam = load_sam2(model, device=device)
    ways = {name: partial(_by_ours, sam, encoder) for name, encoder in _encoders(sam).items()}
    if stock:
        ways["float32 PyTorch"] = partial(_by_stock, StockSam2())
    print(f"| Set | Objects | {' | '.join(f'Box, point: {name}' for name in ways)} |")
    for dataset in datasets:
        samples = [sample for sample in read_dataset(dataset).samples if sample.instances]
        ious: dict[str, list[np.ndarray]] = {name: [] for name in ways}
        for sample in samples[:: max(1, len(samples) // images)][:images]:
            truths = [each.mask for each in sample.instances[:_OBJECTS_PER_IMAGE]]
            prompts = [Prompt(mask.box_xyxy) for mask in truths]
            prompts += [with_next_click(None, mask, EMPTY_MASK) for mask in truths]
            for name, segment in ways.items():
                found = list(map(Mask.iou, segment(read_rgb(sample.path), prompts), 2 * truths))
                ious[name] += list(np.reshape(found, (2, -1)).T)
        means = (", ".join(f"{mean:.3f}" for mean in np.mean(each, axis=0)) for each in ious.values())
        print(f"| {dataset.parent.name} | {len(ious[name])} | {' | '.join(means)} |", flush=True)


def _by_stock(stock: StockSam2, rgb: np.ndarray, prompts: list[Prompt]) -> list[Mask]:
    embedding = stock.encode(rgb)
    return [Mask.from_array(stock.decode(embedding, rgb.shape[:2], [prompt])[0]) for prompt in prompts]


def _by_ours(sam: Sam2, encoder: Encoder, rgb: np.ndarray, prompts: list[Prompt]) -> list[Mask]:
    return [each.mask for each in sam.decoder.decode(encoder.encode(rgb), rgb.shape[:2], prompts)]


def _encoders(sam: Sam2) -> dict[str, Encoder]:
    exact = {f"exact, {sam.networks.precision}": sam.exact_encoder}
    return exact if sam.encoder is sam.exact_encoder else exact | {"int8": sam.encoder}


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
