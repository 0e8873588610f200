"""What the loop's benchmarks share: the models, a folder that makes them resumable, and the scoring."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer

from maskloop.embeddings import EmbeddingStore, Encoders
from maskloop.loop.registry import Registry
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.files import write_atomically
from maskloop_core.formats import write_coco_file
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Window
from maskloop_core.metrics.confusion import pixel_confusion, pixel_scores
from maskloop_core.metrics.precision import mean_ap
from maskloop_core.metrics.threshold import Matches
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
        self.encoders = Encoders(self.sam, self.store)

    def registry(self, name: str) -> Registry:
        return Registry(self.work / "rounds" / name)

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Yield an empty workspace that shares the embeddings."""
        with tempfile.TemporaryDirectory() as root:
            (workspace := Workspace(Path(root))).cache.mkdir()
            (embeddings := self.work.resolve() / "embeddings").mkdir(parents=True, exist_ok=True)
            workspace.embeddings.symlink_to(embeddings)
            yield workspace

    def once(self, name: str, measure: Callable[[], Any]) -> Any:
        file = self.work / "results" / f"{name}.json"
        if not file.exists():
            write_atomically(file, json.dumps(measure()).encode())
        return json.loads(file.read_bytes())

    def score(self, name: str, registry: Registry, truth: Dataset) -> dict[str, float]:
        """Score what the serving model shows at its threshold, and keep that as COCO for any other scorer.

        mAP50 and `best_f1`, whose threshold is picked with hindsight, take in the hidden candidates too.
        """

        def measure() -> dict[str, float]:
            record, model = registry.serving(self.encoders)
            candidates = [model.predict(sample.path, 0) for sample in truth.samples]
            shown = [
                replace(sample, instances=tuple(i for i in found if i.score >= model.threshold))
                for sample, found in zip(truth.samples, candidates, strict=True)
            ]
            write_coco_file(replace(truth, samples=tuple(shown)), self.work / "labels" / f"{name}.json")
            pairs = [
                (sample.instances, found) for sample, found in zip(truth.samples, candidates, strict=True)
            ]
            matches = Matches.of(pairs)
            return {
                "f1": matches.at(model.threshold).f1,
                "best_f1": max(matches.at(score).f1 for score in (1, *matches.scores)),
                "map50": mean_ap(pairs)[0],
                "miou": _miou(truth.samples, shown, truth.classes),
                "cpu_s": record.cpu_s,
            }

        return self.once(name, measure)


def first(dataset: Dataset, count: int | None) -> Dataset:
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
