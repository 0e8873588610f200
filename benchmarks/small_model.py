"""How near the small models come to their teacher, to all labels and to Ultralytics, as one table.

python -m benchmarks.small_model DATA OUT [--seeds 0 1] [--sets NAME...] [--models NAME...] [--epochs N]

DATA holds a folder for each set, with train.json and test.json. Scores are F1 at mask IoU 0.5 on the test
images, at each model's own threshold, as means over the seeds. Finished trainings in OUT are not repeated.
At the defaults this is 22 trainings, or some hours on a CPU; a few --epochs try it out.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import maskloop
from benchmarks.segmenter_speed import median_ms, one_by_one, stock_yolo
from maskloop.api.teaching import score, teach
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.files import write_atomically
from maskloop_core.metrics.threshold import Matches
from maskloop_core.notes import Notes
from maskloop_models.segmenters.catalog import BASELINE, FULL
from maskloop_models.segmenters.run import Run
from maskloop_training.deployment import deploy
from maskloop_training.training import TrainingSettings, train

SETS = ["tree_crowns", "soy_weeds", "tomato_ripeness"]
MODELS = ["alss-yolo-seg", "improved-yolo11n-seg"]
LABELLED = 10

Figures = dict[str, float]


@dataclass(frozen=True)
class Trial:
    """One set and one seed."""

    data: Path
    out: Path
    seed: int
    epochs: int | None

    def read(self, split: Split) -> Dataset:
        return maskloop.read(self.data / f"{split}.json")

    def remembered(self, name: str, measure: Callable[[Path], Figures]) -> Figures:
        if not (file := self.out / f"{name}.json").exists():
            write_atomically(file, json.dumps(measure(self.out / name)).encode())
        return json.loads(file.read_text())

    def trained(self, dataset: Dataset, model: str, variant: str, folder: Path) -> Figures:
        cpu_s, wall_s = time.process_time(), time.perf_counter()
        settings = TrainingSettings(model, variant, epochs=self.epochs, seed=self.seed)
        run = train(dataset, folder, settings, say=partial(print, file=sys.stderr))
        times = {"cpu_s": time.process_time() - cpu_s, "wall_s": time.perf_counter() - wall_s}
        with suppress(MaskloopError):  # as `train` does, it then runs on PyTorch
            deploy(run, "openvino")
        return times | {"f1": score(maskloop.load(folder), self.read(Split.TEST).samples).f1}

    def taught(self, model: str) -> Figures:
        def measure(folder: Path) -> Figures:
            everything, test = self.read(Split.TRAIN), self.read(Split.TEST)
            few = [replace(sample, split=Split.TRAIN) for sample in everything.samples[:LABELLED]]
            few += [replace(sample, split=Split.TEST) for sample in test.samples]
            others = {sample.name: sample.path for sample in everything.samples[LABELLED:]}
            labelled, home = replace(everything, samples=tuple(few)), Workspace(self.out.parent / "workspace")
            teaching = teach(labelled, others, home, seed=self.seed, notes=Notes())
            return self.trained(teaching.dataset, model, FULL, folder) | {"rival": teaching.teacher.f1}

        return self.remembered(f"taught-{model}", measure)

    def on_all_labels(self, model: str, variant: str = FULL) -> Figures:
        measure = partial(self.trained, self.read(Split.TRAIN), model, variant)
        return self.remembered(f"{variant}-{model}", measure)

    def ultralytics(self, seconds: float) -> Figures:
        def measure(folder: Path) -> Figures:
            arguments = [self.data / "train.json", self.data / "test.json", folder, "--seed", self.seed]
            command = ["-m", "benchmarks.ultralytics_trainer", *map(str, [*arguments, "--seconds", seconds])]
            subprocess.run([sys.executable, *command], stdout=sys.stderr, check=True)
            found = {s.name: s.instances for s in maskloop.read(folder / "predicted.json").samples}
            images = [(s.instances, found.get(s.name, ())) for s in self.read(Split.TEST).samples]
            return {"f1": Matches.of(images).at(0).f1}

        return self.remembered("ultralytics", measure)

    def speed_up(self, model: str) -> float:
        paths = [sample.path for sample in self.read(Split.TEST).samples]
        stock = stock_yolo(Run.open(self.out / f"{BASELINE}-{model}"))
        ours = maskloop.load(self.out / f"{FULL}-{model}").predict
        times = median_ms({"stock": one_by_one(stock, paths), "ours": one_by_one(ours, paths)}, len(paths))
        return times["stock"] / times["ours"]


def mean(runs: list[Figures], figure: str = "f1") -> float:
    return fmean(run[figure] for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--sets", nargs="+", default=SETS, help="all labels are tried on the last")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--epochs", type=int)
    given = parser.parse_args()

    def trials(name: str) -> list[Trial]:
        return [Trial(given.data / name, given.out / name / f"seed{s}", s, given.epochs) for s in given.seeds]

    def row(case: str, model: str, runs: list[Figures], rivals: str) -> None:
        print(f"| {case} | {model} | {mean(runs):.3f} | {rivals} | {mean(runs, 'cpu_s'):.0f} |", flush=True)

    print("| Labels | Model | F1 | Against | CPU s |\n|---|---|---|---|---|")
    for name in given.sets:
        for model in given.models:
            runs = [trial.taught(model) for trial in trials(name)]
            row(f"`{name}`, {LABELLED} and the teacher's", model, runs, f"teacher {mean(runs, 'rival'):.3f}")
    last = trials(given.sets[-1])
    full = {model: [trial.on_all_labels(model) for trial in last] for model in given.models}
    longest_s = max(mean(runs, "wall_s") for runs in full.values())
    theirs = mean([trial.ultralytics(longest_s) for trial in last])
    for model, runs in full.items():
        baseline = mean([trial.on_all_labels(model, BASELINE) for trial in last])
        row(f"`{given.sets[-1]}`, all", model, runs, f"Ultralytics {theirs:.3f}, baseline {baseline:.3f}")
    for model in given.models:
        print(
            f"| One image, file to masks | {model} | | {last[0].speed_up(model):.1f}x the stock baseline | |"
        )


if __name__ == "__main__":
    main()
