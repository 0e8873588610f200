"""What partly labelled images do to the pre-labels of a quick round.

python -m benchmarks.partly_labelled tree_crowns/train.json tree_crowns/test.json
"""

import random
import tempfile
from dataclasses import replace
from pathlib import Path

import typer

import maskloop
from benchmarks.loop_bench import WORK, Bench, WorkOption, print_row, title
from maskloop.loop.registry import Registry
from maskloop.loop.train import train_round
from maskloop_core.metrics.threshold import Matches

KEPT_OBJECTS = 3
CASES = (0, 1), (0, 4), (1, 0), (1, 4)  # images that are labelled completely, and partly


def main(train: Path, test: Path, images: int = 16, seed: int = 0, work: WorkOption = WORK) -> None:
    """Print the edits that pre-labels leave on some images of TEST, as a share of those without any."""
    bench, training, testing = Bench(work), maskloop.read(train), maskloop.read(test).samples
    testing, rng = testing[:: max(1, len(testing) // images)][:images], random.Random(seed)
    partly = [
        replace(each, instances=tuple(rng.sample(each.instances, KEPT_OBJECTS)), partial=True)
        for each in training.samples[1:]
        if len(each.instances) > KEPT_OBJECTS
    ]
    print_row(title(train), "Complete", "Partly", "Threshold", "F1", "Edits")
    for complete, partial in CASES:
        labelled = replace(training, samples=(*training.samples[:complete], *partly[:partial]))
        with tempfile.TemporaryDirectory() as scratch:
            train_round(registry := Registry(Path(scratch)), labelled, bench.encoders, seed=seed)
            model = registry.serving_model(bench.encoders)
        scores = Matches.of((each.instances, model.predict(each.path)) for each in testing).at(0)
        print_row("", complete, partial, model.threshold, scores.f1, scores.edits / scores.true)


if __name__ == "__main__":
    typer.run(main)
