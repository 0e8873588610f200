"""The command, and its table."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from benchmarks.loop_bench import WORK, Bench, WorkOption, first, print_row, title
from benchmarks.prelabels import gestures, quality, scales, seeds
from maskloop.loop.loop_model import LoopModel
from maskloop_core.dataset import Dataset
from maskloop_core.formats import read_dataset

Line = tuple[str, list[float], str]  # what is measured, its value for each seed, and the details


class Row(StrEnum):
    FEW = "few"
    ALL = "all"
    SCALES = "scales"
    COUNT = "count"
    GESTURES = "gestures"


@dataclass(frozen=True)
class Table:
    bench: Bench
    run: str
    seeds: range

    def quality(self, name: str, labelled: Dataset, test: Dataset) -> Iterator[Line]:
        def measure(seed: int) -> dict[str, float]:
            model, spent = self._model(name, labelled, seed)
            pairs = [(sample.instances, model.predict(sample.path)) for sample in test.samples]
            return spent | {"f1_50": quality.f1(pairs), "f1_75": quality.f1(pairs, 0.75)}

        runs = self._each_seed(f"{name}-{len(labelled.samples)}-on{len(test.samples)}", measure)
        details = "{f1_50:.3f} at IoU 0.5; {training_s:.0f} CPU s of training, {encoding_s:.0f} of encoding"
        subject = f"F1 at IoU 0.75 from {len(labelled.samples)} images"
        yield subject, [run["f1_75"] for run in runs], details.format(**_means(runs))

    def scales(self, name: str, labelled: Dataset, test: Dataset, at_most: int) -> Iterator[Line]:
        def measure(columns: int, scale: float, seed: int) -> dict[str, float]:
            images = list(scales.rescaled(samples, columns, scale, self.bench.work / "images"))
            return scales.measure(self._model(name, labelled, seed)[0], images, scale)

        samples = scales.of_one_size(test.samples, at_most)
        details = "{tiles:.1f} tiles an image; the best fixed scale gives {fixed_f1:.3f} in {fixed_tiles:.1f}"
        for case, layout in scales.CASES.items():
            key = f"{name}-{len(labelled.samples)}-on{len(samples)}-{case.replace(' ', '-')}"
            runs = self._each_seed(key, partial(measure, *layout))
            subject = f"F1 at IoU 0.5, {len(samples)} images {case}"
            yield subject, [run["f1"] for run in runs], details.format(**_means(runs))

    def count(self) -> Iterator[Line]:
        def measure(side_px: int, seed: int) -> dict[str, float]:
            model, _ = self._model("seeds", seeds.labelled_trays(folder), seed)
            found = model.predict((tray := seeds.tray(folder, side_px)).path)
            return {"count": len(found), "f1": quality.f1([(tray.instances, found)])}

        folder = self.bench.work / "images"
        for side_px in seeds.SIDES_PX:
            runs = self._each_seed(f"seeds-{side_px}", partial(measure, side_px))
            subject = f"Count of {seeds.COUNT} synthetic seeds in {side_px} px"
            yield subject, [run["count"] for run in runs], f"F1 {_means(runs)['f1']:.3f} at IoU 0.5"

    def gestures(self, name: str, truth: Dataset, previews: bool) -> Iterator[Line]:
        name, objects = f"{name}-{len(truth.samples)}", sum(len(each.instances) for each in truth.samples)
        stock = self.bench.once(f"{name}-stock", partial(gestures.stock_clicks, self.bench, truth))
        simulate = partial(gestures.simulate, self.bench, truth, previews=previews)
        runs = self._each_seed(f"{name}-gestures{'' if previews else '-unseen'}", simulate)
        kinds, rounds = (
            sum((Counter(run[key]) for run in runs), Counter()) for key in ("gestures", "rounds")
        )
        wrong, seen = sum(image["wrong"] for run in runs for image in run["images"]), objects * len(runs)
        by_kind = ", ".join(f"{kind} {count / seen:.2f}" for kind, count in kinds.most_common())
        details = (
            f"{kinds.total() / seen:.2f} against {stock / objects:.2f} ({by_kind}); "
            f"{wrong / seen:.1%} of {objects} objects stay wrong; {rounds.total() / len(runs):.0f} rounds"
        )
        subject = "Gestures an object to IoU 0.75, as a share of stock SAM2's clicks"
        yield subject, [sum(run["gestures"].values()) / stock for run in runs], details

    def _model(self, name: str, labelled: Dataset, seed: int) -> tuple[LoopModel, dict[str, float]]:
        name = f"{self.run}-{name}-{len(labelled.samples)}-seed{seed}"
        folder = self.bench.work / "models" / name
        spent = self.bench.once(name, partial(quality.train, self.bench, labelled, seed, folder))
        return LoopModel.load(folder, self.bench.encoders), spent

    def _each_seed(self, name: str, measure: Callable[[int], Any]) -> list[Any]:
        return [self.bench.once(f"{self.run}-{name}-seed{n}", partial(measure, n)) for n in self.seeds]


def main(
    train: Path,
    test: Path,
    row: Annotated[list[Row] | None, typer.Option(help="Measure only this; may be repeated.")] = None,
    labelled: Annotated[int, typer.Option(help="The first images of TRAIN that `few` learns from.")] = 10,
    seeds: int = 3,
    images: Annotated[int | None, typer.Option(help="Take only the first so many images of TEST.")] = None,
    scaled: Annotated[int, typer.Option(min=4, help="Rescale at most so many images of TEST.")] = 1000,
    previews: Annotated[bool, typer.Option(help="The labeller sees the outline under the pointer.")] = True,
    run: Annotated[str, typer.Option(help="Names the results. Another name measures anew.")] = "prelabels",
    work: WorkOption = WORK,
) -> None:
    """Learn from TRAIN and score on TEST. The simulated labeller labels TEST, starting from nothing."""
    table, name = Table(Bench(work), run, range(seeds)), f"{title(test)}-{train.stem}-{test.stem}"
    training, testing = read_dataset(train), first(read_dataset(test), images)
    rows = {
        Row.FEW: table.quality(name, first(training, labelled), testing),
        Row.ALL: table.quality(name, training, testing),
        Row.SCALES: table.scales(name, first(training, labelled), testing, scaled),
        Row.COUNT: table.count(),
        Row.GESTURES: table.gestures(name, testing, previews),
    }
    print_row(title(test), "Mean", "Each seed", "Details")
    print_row(*["---"] * 4)
    for chosen in row or Row:
        for subject, values, details in rows[chosen]:
            print_row(subject, fmean(values), " ".join(f"{round(value, 3):g}" for value in values), details)


def _means(runs: list[dict[str, float]]) -> dict[str, float]:
    return {key: fmean(run[key] for run in runs) for key in runs[0]}


if __name__ == "__main__":
    typer.run(main)
