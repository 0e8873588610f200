"""The annotation paper's Figure 8: the quality of the masks against the share of images that are labelled."""

from pathlib import Path

import typer
from matplotlib.figure import Figure

from benchmarks.loop_bench import WORK, Bench, WorkOption, first, print_row, title
from maskloop.loop.round import Effort
from maskloop.loop.train import train_round
from maskloop_core.formats import read_dataset

PERCENTS = (10, 20, 50, 100)
MEASURES = {"map50": "Mask mAP50", "f1": "F1", "miou": "mIoU"}


def main(
    folders: list[Path],
    plot: Path = Path("fractions.png"),
    effort: Effort = Effort.THOROUGH,
    work: WorkOption = WORK,
) -> None:
    """Each of FOLDERS holds a train.json and a test.json. Every share is one round from scratch."""
    bench, figure = Bench(work), Figure(figsize=(10, 3.2), layout="constrained")
    panels = dict(zip(MEASURES, figure.subplots(1, len(MEASURES), sharey=True), strict=True))
    print_row("Set", "Labelled", "Images", *MEASURES.values())
    for folder in folders:
        training, testing = read_dataset(folder / "train.json"), read_dataset(folder / "test.json")
        set_name, results = title(folder / "train.json"), []
        for percent in PERCENTS:
            count = max(1, round(percent / 100 * len(training.samples)))
            registry = bench.registry(name := f"{set_name}-{percent}percent-{effort}")
            if not registry.serving_round():
                train_round(registry, first(training, count), bench.encoders, effort=effort)
            results.append(bench.score(name, registry, testing))
            print_row(set_name, f"{percent}%", count, *(results[-1][key] for key in MEASURES))
        for key, panel in panels.items():
            panel.plot(PERCENTS, [result[key] for result in results], marker="o", label=set_name)
    for key, panel in panels.items():
        panel.set(title=MEASURES[key], xlabel="Labelled images (%)", xticks=PERCENTS, ylim=(0, 1))
        panel.grid(alpha=0.3)
    panels["miou"].legend(loc="lower right")
    figure.savefig(plot, dpi=100)


if __name__ == "__main__":
    typer.run(main)
