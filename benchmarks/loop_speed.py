"""Wall time and peak memory of a quick round, as a project grows."""

import resource
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import typer

from benchmarks.loop_bench import Bench, first, print_row
from maskloop.loop.train import train_round
from maskloop_core.formats import read_dataset


def main(dataset: Path) -> None:
    """Larger projects repeat DATASET's first 10 images under new names, so their features are cached."""
    ten = first(read_dataset(dataset), 10)
    print_row("Labelled images", "Features", "Seconds", "Peak MB so far")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        bench.encoders.prepare([], ["summary"])  # loads DINOv2
        for count, features in ((10, "to encode"), (10, "cached"), (200, "cached"), (2000, "cached")):
            repeated = enumerate(islice(cycle(ten.samples), count))
            project = replace(ten, samples=tuple(replace(sample, name=str(i)) for i, sample in repeated))
            started_s = time.perf_counter()
            train_round(bench.registry(f"{count} {features}"), project, bench.encoders)
            seconds = round(time.perf_counter() - started_s, 1)
            print_row(count, features, str(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)


if __name__ == "__main__":
    typer.run(main)
