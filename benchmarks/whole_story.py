"""Train a segmenter on a few labelled images: alone, with `maskloop autolabel`, and with all labels.

python -m benchmarks.whole_story MODEL TRAIN_DATASET TEST_DATASET OUT [--labelled 10] [--epochs N]

The epochs are those of the run on all labels. The others get as many steps in all.
"""

import argparse
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.segmenter_accuracy import train_and_score
from maskloop_core.dataset import Dataset
from maskloop_core.formats import read_dataset, read_datasets, write_coco_file
from maskloop_core.notes import Notes
from maskloop_core.progress import silent
from maskloop_training.data.selection import training_and_validation
from maskloop_training.training import TrainingSettings

BATCH = 8


def steps_per_epoch(dataset: Dataset) -> int:
    training, _ = training_and_validation(dataset, 0, Notes(), silent)
    return math.ceil(len(training.samples) / BATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("train", "test", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--labelled", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=100)
    given = parser.parse_args()
    everything, test = read_dataset(given.train), read_dataset(given.test)

    images, labelled, auto = given.out / "images", given.out / "labelled.json", given.out / "auto.json"
    if not auto.exists():
        images.mkdir(
            parents=True, exist_ok=True
        )  # the training images alone, so autolabel sees no test image
        copies = [replace(s, path=Path(shutil.copy(s.path, images / s.name))) for s in everything.samples]
        write_coco_file(replace(everything, samples=tuple(copies[: given.labelled])), labelled)
        command = [
            "autolabel",
            images,
            "--labelled",
            labelled,
            "--out",
            auto,
            "--workspace",
            given.out / "workspace",
        ]
        subprocess.run([sys.executable, "-m", "maskloop", *command], check=True)

    datasets = {
        "all": everything,
        "with-autolabel": read_datasets([labelled, auto]),
        "few": read_dataset(labelled),
    }
    steps = {name: steps_per_epoch(dataset) for name, dataset in datasets.items()}
    for name, dataset in datasets.items():
        settings = TrainingSettings(
            given.model, batch=BATCH, epochs=round(given.epochs * steps["all"] / steps[name])
        )
        train_and_score(dataset, test, given.out / name, settings)


if __name__ == "__main__":
    main()
