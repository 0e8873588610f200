"""CPU seconds of the commands that follow labelling, each from its start, on a small and a large input.

python -m benchmarks.commands DATASET MODEL      MODEL is a saved model of the loop, of DATASET's classes
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import psutil
import typer

from maskloop.service.results.findings import Findings, results_folder
from maskloop_core.dataset import Dataset
from maskloop_core.formats import read_dataset, write_coco_file
from tests.stack import eventually, maskloop, start_up

SMALL, LARGE_TO_LABEL, LARGE = 2, 20, 500  # images


def distinct_copies(data: Dataset, count: int, folder: Path) -> Path:
    """Repeat the images with bytes appended, so that no cache knows them, and return their labels' file."""
    (folder / "images").mkdir(parents=True)
    samples = []
    for number, sample in enumerate(islice(cycle(data.samples), count)):
        path = folder / "images" / f"{folder.name}-{number:04}{sample.path.suffix}"
        path.write_bytes(sample.path.read_bytes() + os.urandom(8))
        samples.append(replace(sample, name=path.name, path=path))
    write_coco_file(replace(data, samples=tuple(samples)), folder / "labels.json")
    return folder / "labels.json"


def spent_s() -> float:
    """Add up the CPU time of every child process, whether it has ended or not."""
    total = sum(os.times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


@contextmanager
def timed(work: str) -> Iterator[None]:
    before_s = spent_s()
    yield
    print(f"| {work} | {spent_s() - before_s:.1f} |", flush=True)


def main(dataset: Path, model: Path) -> None:
    data = read_dataset(dataset)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        with timed("`maskloop.load`"):
            subprocess.run(
                [sys.executable, "-c", f"import maskloop; maskloop.load({str(model)!r})"], check=True
            )
        for count in (SMALL, LARGE_TO_LABEL):
            folder = distinct_copies(data, count, root / f"predict{count}").parent
            with timed(f"`predict`, {count} images"):
                maskloop("predict", model, folder / "images", "--out", folder / "out")
        labels = {count: distinct_copies(data, count, root / f"labels{count}") for count in (SMALL, LARGE)}
        for count, file in labels.items():
            with timed(f"`measure`, {count} images"):
                maskloop("measure", file, "--out", file.parent / "out")

        images = distinct_copies(data, LARGE_TO_LABEL, root / "project").parent / "images"
        options = "--labels", ",".join(data.classes), "--prelabeller", model
        with start_up(root / "workspace", images, *options, env={"MASKLOOP_AHEAD": "1"}) as up:
            project = up.folder(up.project_id)
            with timed(f"Label everything, {LARGE_TO_LABEL} images"):
                up.backend.post(f"/results/{project.key}/everything")
                eventually(Findings.path(results_folder(project)).exists, timeout_s=3600)
            for count, file in labels.items():
                with timed(f"`import`, {count} images, with Label Studio's share"):
                    maskloop("import", file, "--workspace", up.workspace)


if __name__ == "__main__":
    typer.run(main)
