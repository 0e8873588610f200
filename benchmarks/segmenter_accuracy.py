"""Train a segmenter and its paper's baseline on the same budget, and score both on held-out images.

python -m benchmarks.segmenter_accuracy MODEL TRAIN_DATASET TEST_DATASET OUT [--epochs N] [--seeds 0 1 2]
"""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

from maskloop_core.dataset import Dataset
from maskloop_core.formats import read_dataset
from maskloop_models import load
from maskloop_models.segmenters.catalog import BASELINE, FULL
from maskloop_models.segmenters.run import CONFIG_FILE, Run
from maskloop_training.report import evaluate
from maskloop_training.training import TrainingSettings, train


def train_and_score(training: Dataset, test: Dataset, folder: Path, settings: TrainingSettings) -> None:
    """Print the run's scores in float32. A run that is already finished is only scored."""
    print(f"\n== {folder.name}")
    if not (folder / CONFIG_FILE).exists():
        started_s = time.perf_counter()
        train(training, folder, settings, say=lambda line: print(line, file=sys.stderr))
        print(f"training: {time.perf_counter() - started_s:.0f} s")
    print(evaluate(Run.open(folder), load(folder, "pytorch"), test.samples, folder / "evaluation"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("train", "test", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--epochs", "--imgsz"):
        parser.add_argument(name, type=int)
    parser.add_argument("--variants", nargs="+", default=[FULL, BASELINE])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    given = parser.parse_args()
    training, test = read_dataset(given.train), read_dataset(given.test)
    for seed, variant in product(given.seeds, given.variants):
        settings = TrainingSettings(given.model, variant, epochs=given.epochs, imgsz=given.imgsz, seed=seed)
        train_and_score(training, test, given.out / f"{variant}-seed{seed}", settings)


if __name__ == "__main__":
    main()
