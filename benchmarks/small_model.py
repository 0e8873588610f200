"""How near the small models come to their teacher, to Ultralytics' trainer and to their papers' baselines.

python -m benchmarks.small_model SET... [--row taught] [--model alss-yolo-seg] [--seeds 2] [--epochs N]

Each SET is a folder with train.json and test.json. Rows that use all labels take the last. Scores are F1 at
mask IoU 0.5 on the test images, at each model's own threshold. Three sets take 24 trainings in all.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

import maskloop
from benchmarks.loop_bench import WORK, Bench, WorkOption, print_row
from benchmarks.prelabels.quality import f1
from benchmarks.segmenter_speed import median_ms, one_by_one, stock_yolo
from maskloop.api.teaching import teach
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset, Split
from maskloop_core.formats import write_coco_file
from maskloop_core.notes import Notes
from maskloop_models.segmenters.catalog import BASELINE, FULL
from maskloop_models.segmenters.run import Run
from maskloop_training.deployment import deploy
from maskloop_training.training import TrainingSettings, train

MODELS = ["alss-yolo-seg", "improved-yolo11n-seg"]
LABELLED = 10

Figures = dict[str, float]


class Row(StrEnum):
    TAUGHT = "taught"
    ULTRALYTICS = "ultralytics"
    BASELINE = "baseline"
    SPEED = "speed"


@dataclass(frozen=True)
class Trial:
    """One set, model and seed. Each measure gives our `figure`, the `rival`'s, and our training `cpu_s`."""

    bench: Bench
    data: Path
    model: str
    seed: int
    epochs: int | None

    def taught(self) -> Figures:
        def measure(folder: Path) -> Figures:
            everything, test = self._read(Split.TRAIN), self._read(Split.TEST)
            few = [replace(sample, split=Split.TRAIN) for sample in everything.samples[:LABELLED]]
            few += [replace(sample, split=Split.TEST) for sample in test.samples]
            others = {sample.name: sample.path for sample in everything.samples[LABELLED:]}
            labelled, home = replace(everything, samples=tuple(few)), Workspace(self.bench.work / "teachers")
            teaching = teach(labelled, others, home, seed=self.seed, notes=Notes())
            return self._trained(teaching.dataset, FULL, folder) | {"rival": teaching.teacher.f1}

        return self._once("taught", measure)

    def ultralytics(self) -> Figures:
        def measure(folder: Path) -> Figures:
            files = self.data / "train.json", self.data / "test.json", folder
            options = "--seed", self.seed, "--seconds", ours["wall_s"]
            command = [sys.executable, "-m", "benchmarks.ultralytics_trainer", *files, *options]
            subprocess.run(list(map(str, command)), stdout=sys.stderr, check=True)
            return ours | {"rival": self._f1(folder)}

        ours = self._on_all_labels(FULL)
        return self._once("ultralytics", measure)

    def baseline(self) -> Figures:
        return self._on_all_labels(FULL) | {"rival": self._on_all_labels(BASELINE)["figure"]}

    def speed(self) -> Figures:
        trained, paths = self.baseline(), [sample.path for sample in self._read(Split.TEST).samples]
        ours, stock = maskloop.load(self._folder(FULL)).predict, stock_yolo(Run.open(self._folder(BASELINE)))
        contenders = {"figure": one_by_one(ours, paths), "rival": one_by_one(stock, paths)}
        return trained | median_ms(contenders, len(paths))

    def _on_all_labels(self, variant: str) -> Figures:
        return self._once(variant, partial(self._trained, self._read(Split.TRAIN), variant))

    def _trained(self, dataset: Dataset, variant: str, folder: Path) -> Figures:
        cpu_s, wall_s = time.process_time(), time.perf_counter()
        settings = TrainingSettings(self.model, variant, epochs=self.epochs, seed=self.seed)
        run = train(dataset, folder, settings, say=partial(print, file=sys.stderr))
        times = {"cpu_s": time.process_time() - cpu_s, "wall_s": time.perf_counter() - wall_s}
        deploy(run, "openvino")
        model, test = maskloop.load(folder), self._read(Split.TEST)
        found = (replace(each, instances=tuple(model.predict(each.path))) for each in test.samples)
        write_coco_file(replace(test, samples=tuple(found)), folder / "predicted.json")
        return times | {"figure": self._f1(folder)}

    def _f1(self, folder: Path) -> float:
        found = {each.path.name: each.instances for each in maskloop.read(folder / "predicted.json").samples}
        truth = self._read(Split.TEST).samples
        return f1((each.instances, found.get(each.path.name, ())) for each in truth)

    def _read(self, split: Split) -> Dataset:
        return maskloop.read(self.data / f"{split}.json")

    def _once(self, case: str, measure: Callable[[Path], Figures]) -> Figures:
        return self.bench.once(self._folder(case).name, partial(measure, self._folder(case)))

    def _folder(self, case: str) -> Path:
        name = f"{self.data.resolve().name}-{self.model}-{case}-epochs{self.epochs}-seed{self.seed}"
        return self.bench.work / "runs" / name


ROWS: dict[Row, tuple[str, Callable[[Trial], Figures]]] = {
    Row.TAUGHT: (f"F1 from {LABELLED} images and the teacher's labels; the teacher", Trial.taught),
    Row.ULTRALYTICS: ("F1 from all labels; Ultralytics' trainer in the same time", Trial.ultralytics),
    Row.BASELINE: ("F1 from all labels; the paper's baseline", Trial.baseline),
    Row.SPEED: ("ms from file to masks; the baseline in stock PyTorch", Trial.speed),
}


def main(
    sets: list[Path],
    row: Annotated[list[Row] | None, typer.Option(help="Measure only this; may be repeated.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="Train only this; may be repeated.")] = None,
    seeds: int = 2,
    epochs: Annotated[int | None, typer.Option(help="By default, the recipe's.")] = None,
    work: WorkOption = WORK,
) -> None:
    def cases() -> Iterator[tuple[Row, Path, str]]:
        for chosen in row or Row:
            for data in sets if chosen is Row.TAUGHT else sets[-1:]:
                yield from ((chosen, data, name) for name in model or MODELS)

    bench = Bench(work)
    print_row("Measure; its rival", "Set", "Model", "Ours", "Rival", "Each seed", "CPU s of training")
    print_row(*["---"] * 7)
    for chosen, data, name in cases():
        subject, measure = ROWS[chosen]
        runs = [measure(Trial(bench, data, name, seed, epochs)) for seed in range(seeds)]
        ours, rival, cpu_s = (fmean(run[key] for run in runs) for key in ("figure", "rival", "cpu_s"))
        each = " ".join(f"{run['figure']:.3f}" for run in runs)
        print_row(subject, data.resolve().name, name, ours, rival, each, round(cpu_s))


if __name__ == "__main__":
    typer.run(main)
