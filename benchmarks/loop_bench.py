"""What the loop's benchmarks share: the models, a folder that makes them resumable, and the scoring."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer

from maskloop.embeddings import EmbeddingStore
from maskloop.loop.engine import Loop
from maskloop.loop.labeller import Labeller
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.files import write_atomically
from maskloop_core.formats import write_coco_file
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Window
from maskloop_core.metrics.confusion import pixel_confusion, pixel_scores
from maskloop_core.metrics.matching import match
from maskloop_core.metrics.precision import mean_ap
from maskloop_models.sam2 import load_sam2

WorkOption = Annotated[
    Path, typer.Option(help="Keeps embeddings, rounds and results. Delete it to start anew.")
]
WORK = Path("maskloop-workspace/benchmarks")


class Bench:
    def __init__(self, work: Path) -> None:
        self.work = work
        self.sam = load_sam2(threads=torch.get_num_threads())
        self.store = EmbeddingStore(work / "embeddings", memory_bytes=768 << 20, disk_bytes=20 << 30)

    def loop(self, name: str, seed: int = 0, detector: str = "default") -> Loop:
        return Loop(self.work / "rounds" / name, self.sam, self.store, detector=detector, seed=seed)

    def once(self, name: str, measure: Callable[[], Any]) -> Any:
        file = self.work / "results" / f"{name}.json"
        if not file.exists():
            write_atomically(file, json.dumps(measure()).encode())
        return json.loads(file.read_bytes())

    def score(self, name: str, labeller: Labeller, truth: Dataset) -> dict[str, float]:
        """Score what the round shows at its own threshold, and keep that as COCO for any other scorer.

        mAP50 and `best_f1`, whose threshold is picked with hindsight, take in the hidden candidates too.
        """

        def measure() -> dict[str, float]:
            candidates = [sorted(labeller.label(s.path, 0), key=lambda i: -i.score) for s in truth.samples]
            shown = [
                replace(sample, instances=tuple(i for i in found if i.score >= labeller.round.threshold))
                for sample, found in zip(truth.samples, candidates, strict=True)
            ]
            write_coco_file(replace(truth, samples=tuple(shown)), self.work / "labels" / f"{name}.json")
            pairs = [
                (sample.instances, found) for sample, found in zip(truth.samples, candidates, strict=True)
            ]
            ranked = sorted(
                (-instance.score, partner is not None)
                for true, found in pairs
                for instance, partner in zip(found, match(true, found), strict=True)
            )
            true_count = sum(len(sample.instances) for sample in truth.samples)
            right = np.cumsum([0, *(hit for _, hit in ranked)])
            f1 = 2 * right / (np.arange(len(right)) + true_count)
            return {
                "f1": f1[sum(len(sample.instances) for sample in shown)],
                "best_f1": f1.max(),
                "map50": mean_ap(pairs)[0],
                "miou": _miou(truth.samples, shown, truth.classes),
                "cpu_s": labeller.round.cpu_s,
            }

        return self.once(name, measure)


def first(dataset: Dataset, count: int) -> Dataset:
    return replace(dataset, samples=dataset.samples[:count])


def title(file: Path) -> str:
    return file.resolve().parent.name


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def _miou(true: Sequence[Sample], shown: Sequence[Sample], classes: Sequence[str]) -> float:
    confusion = sum(
        pixel_confusion(
            *(label_map(s.instances, classes, Window.whole(s.size_hw)) for s in pair), len(classes) + 1
        )
        for pair in zip(true, shown, strict=True)
    )
    return float(np.nanmean(pixel_scores(confusion)[0]))
