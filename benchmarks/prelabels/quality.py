"""Training through `maskloop.fit`, and scoring what the model shows at its own threshold."""

import time
from collections.abc import Iterable
from pathlib import Path

import maskloop
from benchmarks.loop_bench import Bench
from maskloop_core.dataset import Dataset
from maskloop_core.metrics.matching import MIN_IOU, Comparison
from maskloop_core.metrics.threshold import Matches


def train(bench: Bench, labelled: Dataset, seed: int, folder: Path) -> dict[str, float]:
    """Save a model, and return its CPU seconds. Those of encoding stand apart: they depend on the cache."""
    spent, kind, since_s = {"training_s": 0.0, "encoding_s": 0.0}, "training_s", time.process_time()

    def progress(phase: str, done: int, total: int) -> None:
        nonlocal kind, since_s
        spent[kind] += time.process_time() - since_s
        kind = "encoding_s" if phase == "Encoding images" and done < total else "training_s"
        since_s = time.process_time()

    with bench.workspace() as workspace:
        model = maskloop.fit(labelled, seed=seed, workspace=workspace.root, progress=progress)
        progress("", 0, 0)
        model.save(folder)
    return spent


def f1(comparisons: Iterable[Comparison], min_iou: float = MIN_IOU) -> float:
    return Matches.of(comparisons, min_iou).at(0).f1
