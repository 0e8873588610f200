"""A run's full evaluation: the papers' accuracy, size and speed figures, as a table, JSON and plots."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.files import write_atomically
from maskloop_core.images import content_digest
from maskloop_core.metrics.confusion import instance_confusion, pixel_scores
from maskloop_core.metrics.matching import Comparison
from maskloop_core.metrics.precision import rank_predictions
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import WEIGHTS_FILE, Run, SegmenterConfig
from maskloop_training import plots
from maskloop_training.data.selection import fully_outlined
from maskloop_training.evaluation import compare, confusion_of_pixels
from maskloop_training.private import private_folder
from maskloop_training.records import digests_trained_on

_TIMING_S = 2.0

Metrics = dict[str, float | None]  # None where the images give nothing to score


@dataclass(frozen=True, slots=True)
class Evaluation:
    facts: dict[str, Any]
    mean: Metrics
    classes: dict[str, Metrics]

    def __str__(self) -> str:
        rows = [
            ["class", *self.mean],
            *(
                [name, *("-" if value is None else f"{value:.3f}" for value in scores.values())]
                for name, scores in (*self.classes.items(), ("mean", self.mean))
            ),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows
        ]
        return "\n".join([*(f"{name}: {value}" for name, value in self.facts.items()), "", *table])


def evaluation_samples(run: Run, dataset: Dataset, split: Split | None, notes: Notes) -> tuple[Sample, ...]:
    """Choose the given split, or else the most held-out one there is, less what the run trained on."""
    present = {sample.split for sample in dataset.samples}
    split = split or next((held for held in (Split.TEST, Split.VAL) if held in present), None)
    chosen = tuple(sample for sample in dataset.samples if split in (None, sample.split))
    samples = []
    for sample in fully_outlined(replace(dataset, samples=chosen), notes):
        if not sample.reviewed:
            notes.left_out("unreviewed labels, which cannot score a model", sample.name)
            continue
        for label in sorted({instance.label for instance in sample.instances} - set(run.config.classes)):
            notes.left_out(f"objects of {label!r}, a class that the model does not have", sample.name)
        samples.append(
            replace(sample, instances=tuple(i for i in sample.instances if i.label in run.config.classes))
        )

    trained_on = digests_trained_on(run.folder)
    seen = {sample.name for sample in samples if content_digest(sample.path, sample.bands) in trained_on}
    keep_seen = split is Split.TRAIN or len(seen) == len(samples)
    for name in sorted(seen):
        notes.add("Scores flatter: the model trained on these" if keep_seen else "Left out, trained on", name)
    samples = [sample for sample in samples if keep_seen or sample.name not in seen]
    if not any(sample.instances for sample in samples):
        where = f"The {split} split" if split else "The dataset"
        raise MaskloopError(
            f"{where} has no reviewed object of the model's classes ({', '.join(run.config.classes)}); "
            "give data that a person labelled with those."
        )
    return tuple(samples)


def evaluate(
    run: Run, predictor: Predictor, samples: Sequence[Sample], folder: Path, progress: Progress = silent
) -> Evaluation:
    """Write `metrics.json` and the plots into `folder`."""
    config = run.config
    folder.mkdir(parents=True, exist_ok=True)
    images = compare(predictor, samples, progress)
    progress("Scoring", 0, 0)
    classes = (
        _pixel_scores(config, samples, images, folder)
        if config.semantic
        else _instance_scores(config, images, folder)
    )
    mean: Metrics = {
        name: float(np.mean([value for scores in classes.values() if (value := scores[name]) is not None]))
        for name in next(iter(classes.values()))
    }
    plots.plot_predictions(predictor, samples, picture_path(run, folder))
    facts = {
        "model": config.model,
        "variant": config.variant,
        "images": len(samples),
        "imgsz": config.imgsz,
        "min_score": config.min_score,
        **network_cost(config),
        "runtime": predictor.runtime.description,
        "fps": round(_frames_per_second(predictor, samples), 1),
    }
    stored = {"version": 1, **facts, "mean": mean, "classes": classes}
    write_atomically(folder / "metrics.json", json.dumps(stored, indent=2, ensure_ascii=False).encode())
    return Evaluation(facts, mean, classes)


def picture_path(run: Run, folder: Path) -> Path:
    """Where an evaluation into `folder` shows its predictions, which must not be inside the run."""
    inside, own = folder.resolve(), run.folder.resolve()
    if inside.is_relative_to(own):
        folder = private_folder(run.folder) / inside.relative_to(own)
    return folder / "predictions.jpg"


def size_and_speed(run: Run, predictor: Predictor, samples: Sequence[Sample]) -> str:
    predictor.predict(samples[0].path, bands=samples[0].bands)  # the first call compiles
    megabytes = (run.folder / WEIGHTS_FILE).stat().st_size / 1e6
    milliseconds, runtime = 1000 / _frames_per_second(predictor, samples), predictor.runtime.description
    return f"The model takes {megabytes:.1f} MB, and {milliseconds:.0f} ms an image on {runtime}."


def network_cost(config: SegmenterConfig) -> dict[str, float]:
    """Count unfused parameters, and two operations for each multiply-add on a square input."""
    network = config.build_network().eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, config.imgsz, config.imgsz))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameters, "gflops": round(counter.get_total_flops() / 1e9, 2)}


def _instance_scores(
    config: SegmenterConfig, images: Sequence[Comparison], folder: Path
) -> dict[str, Metrics]:
    rankings = {"box": rank_predictions(images, "box"), "mask": rank_predictions(images, "mask")}
    plots.plot_precision_recall(rankings, config.classes, folder / "pr-curves.png")
    shown = [(true, [i for i in found if (i.score or 0) >= config.min_score]) for true, found in images]
    plots.plot_confusion(
        instance_confusion(shown, config.classes), config.classes, "objects", folder / "confusion.png"
    )
    classes: dict[str, Metrics] = {}
    for shape, by_class in rankings.items():
        for label, ranking in by_class.items():
            values = (*ranking.at(config.min_score), ranking.ap50, ranking.ap50_95)
            names = (f"{shape}_{name}" for name in ("p", "r", "f1", "map50", "map50_95"))
            classes.setdefault(label, {}).update(zip(names, values, strict=True))
    return classes


def _pixel_scores(
    config: SegmenterConfig, samples: Sequence[Sample], images: Sequence[Comparison], folder: Path
) -> dict[str, Metrics]:
    confusion = confusion_of_pixels(config.classes, samples, images)
    plots.plot_confusion(confusion, config.classes, "pixels", folder / "confusion.png")
    return {
        label: {"iou": float(iou), "pixel_accuracy": None if np.isnan(accuracy) else float(accuracy)}
        for label, iou, accuracy in zip(
            ("(background)", *config.classes), *pixel_scores(confusion), strict=True
        )
        if not np.isnan(iou)
    }


def _frames_per_second(predictor: Predictor, samples: Sequence[Sample]) -> float:
    """Time file to masks, one image at a time."""
    started, done = time.perf_counter(), 0
    while done < len(samples) and time.perf_counter() - started < _TIMING_S:
        predictor.predict(samples[done].path, bands=samples[done].bands)
        done += 1
    return done / (time.perf_counter() - started)
