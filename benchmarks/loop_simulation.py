"""A simulated labeller labels a whole set: by SAM2 clicks alone, and with the loop in either order.

An action is a click, or the deletion of a pre-label. The labeller keeps each pre-label of the right class
whose IoU reaches the bar, deletes the others, and clicks each remaining object up to the same bar.
"""

import random
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import typer

from benchmarks.loop_bench import WORK, Bench, WorkOption, first, print_row, title
from maskloop.loop.active_learning import rank
from maskloop.loop.train import train_round
from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.mask import EMPTY_MASK
from maskloop_core.images.tiles import Tile
from maskloop_core.metrics.matching import match
from maskloop_models.sam2.clicker import MAX_CLICKS, with_next_click

BARS = (0.5, 0.8)
FIRST_BATCH = 4
GROWTH = 1.8  # of the labelled set between rounds; the product trains far more often
CANDIDATES_PER_PLACE = 4

Clicks = list[list[int]]  # for each object of an image, and each bar


def main(dataset: Path, images: int = 1000, seeds: int = 3, work: WorkOption = WORK) -> None:
    bench, truth = Bench(work), first(read_dataset(dataset), images)
    name = f"{title(dataset)}-{len(truth.samples)}-simulated"
    clicks = bench.once(f"{name}-clicks", lambda: {s.name: clicks_alone(bench, s) for s in truth.samples})
    every_object = [counts for image in clicks.values() for counts in image]
    print_row("Set", "Method", *(f"Actions per object, IoU {bar}" for bar in BARS), "Each seed")
    print_row(title(dataset), "clicks alone", *np.mean(every_object, axis=0), "")
    for order in ("random", "informative"):
        runs = [
            bench.once(
                run := f"{name}-{order}-seed{seed}", partial(simulate, bench, run, truth, clicks, order, seed)
            )
            for seed in range(seeds)
        ]
        each = ", ".join("/".join(f"{value:.2f}" for value in run) for run in runs)
        print_row(title(dataset), f"loop, {order} order", *map(fmean, zip(*runs, strict=True)), each)


def simulate(
    bench: Bench, name: str, truth: Dataset, clicks: dict[str, Clicks], order: str, seed: int
) -> list[float]:
    registry, total = bench.registry(name), np.zeros(len(BARS))
    shutil.rmtree(registry.folder, ignore_errors=True)
    waiting = {
        sample.path: sample for sample in random.Random(seed).sample(truth.samples, len(truth.samples))
    }
    done: list[Sample] = []
    while waiting:
        if any(sample.instances for sample in done):
            train_round(registry, replace(truth, samples=tuple(done)), bench.encoders, seed=seed)
        count, model = (
            max(FIRST_BATCH, round((GROWTH - 1) * len(done))),
            registry.serving_model(bench.encoders),
        )
        batch = list(waiting)[:count]
        if order == "informative" and count < len(waiting):
            candidates = list(waiting)[: CANDIDATES_PER_PLACE * count]
            batch = rank(candidates, [s.path for s in done], count, bench.encoders, model)
        for path in batch:
            done.append(sample := waiting.pop(path))
            total += actions(sample, tuple(model.predict(path)) if model else (), clicks[sample.name])
    return list(total / sum(len(sample.instances) for sample in done))


def actions(sample: Sample, shown: tuple[Instance, ...], clicks: Clicks) -> list[int]:
    ious = {
        partner: instance.mask.iou(sample.instances[partner].mask)
        for instance, partner in zip(shown, match(sample.instances, shown), strict=True)
        if partner is not None
    }
    counts = []
    for column, bar in enumerate(BARS):
        kept = {partner for partner, iou in ious.items() if iou >= bar}
        counts.append(
            len(shown) - len(kept) + sum(row[column] for i, row in enumerate(clicks) if i not in kept)
        )
    return counts


def clicks_alone(bench: Bench, sample: Sample) -> Clicks:
    features, rows = bench.store.get(bench.sam.encoder, Tile(sample.path)), []
    for instance in sample.instances:
        prompt, shown, ious = None, EMPTY_MASK, [0.0]
        while ious[-1] < max(BARS) and len(ious) < MAX_CLICKS:
            prompt = with_next_click(prompt, instance.mask, shown)
            shown = bench.sam.decoder.decode(features, sample.size_hw, [prompt])[0].mask
            ious.append(shown.iou(instance.mask))
        rows.append([next((n for n, iou in enumerate(ious) if iou >= bar), MAX_CLICKS) for bar in BARS])
    return rows


if __name__ == "__main__":
    typer.run(main)
