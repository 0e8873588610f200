"""F1 of the pre-labels from a few labelled images, with and without self-training rounds."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.loop_bench import WORK, Bench, WorkOption, first, print_row, title
from maskloop.loop.prediction_cache import PredictionCache
from maskloop.loop.self_training import SelfTraining
from maskloop_core.formats import read_dataset


def main(
    train: Path,
    test: Path,
    labelled: int = 10,
    unlabelled: int = 70,
    rounds: int = 2,
    seeds: int = 3,
    detector: str = "default",
    work: WorkOption = WORK,
) -> None:
    """The first images of TRAIN are labelled, and the next ones feed self-training. TEST only scores."""
    bench, training, testing = Bench(work), read_dataset(train), read_dataset(test)
    others = replace(training, samples=training.samples[labelled : labelled + unlabelled])
    pool = [sample.path for sample in others.samples]

    def measure(seed: int, limit: int) -> dict[str, float]:
        name = f"{title(train)}-{labelled}-{Path(detector).stem}-seed{seed}"

        def learn_and_score() -> dict[str, float]:
            registry, predictions = bench.registry(name), PredictionCache(work / "predictions")
            learner = SelfTraining(registry, predictions, bench.encoders, detector, seed)
            learner.fit(first(training, labelled), pool, limit)
            result = f"{name}-round{registry.serving_round().number}"
            on_pool = bench.score(f"{result}-unlabelled", registry, others)["f1"]
            return bench.score(result, registry, testing) | {"unlabelled_f1": on_pool}

        return bench.once(f"{name}-limit{limit}", learn_and_score)

    print_row(
        "Set", "Self-training rounds", "F1", "Each seed", "F1, best threshold", "F1, unlabelled", "CPU s"
    )
    for limit in sorted({0, rounds}):
        runs = [measure(seed, limit) for seed in range(seeds)]
        mean = {key: fmean(run[key] for run in runs) for key in runs[0]}
        each = " ".join(f"{run['f1']:.3f}" for run in runs)
        print_row(
            title(train),
            limit,
            mean["f1"],
            each,
            mean["best_f1"],
            mean["unlabelled_f1"],
            round(mean["cpu_s"]),
        )


if __name__ == "__main__":
    typer.run(main)
