"""How often a survey's interval covers the true total, and how wide it is with and without the model.

python -m benchmarks.surveys MODEL SET/test.json

A simulated checker gives each drawn image its true labels. Widths are medians, as shares of the true total.
"""

import argparse
from pathlib import Path

import numpy as np

import maskloop
from maskloop_core.reports.estimates import checks_to_halve, estimate_class

SURVEYS = 1000
LARGE = 10  # the test images, repeated this often, stand in for a project that a survey cannot exhaust


def figures(images, classes):
    """Return (images, classes, 2): counts and areas."""
    areas = [
        [[each.mask.area for each in image if each.label == label] for label in classes] for image in images
    ]
    return np.array([[(len(of_class), sum(of_class)) for of_class in image] for image in areas])


def simulate(true, found, checks):
    """Return, for the count and the area: the share of surveys that answer, their coverage and width."""
    orders = (np.random.default_rng(seed).permutation(len(true)) for seed in range(SURVEYS))
    surveys = [estimate_class(found[order], true[order[:checks]]) for order in orders]
    for estimates, total in zip(zip(*surveys, strict=True), true.sum(axis=0), strict=True):
        if answers := list(filter(None, estimates)):
            covered = np.mean([each.low <= total <= each.high for each in answers])
            yield (
                len(answers) / SURVEYS,
                covered,
                np.median([each.high - each.low for each in answers]) / total,
            )
        else:
            yield 0, np.nan, np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("test", type=Path)
    arguments = parser.parse_args()
    model, test = maskloop.load(arguments.model), maskloop.read(arguments.test)
    true = figures([sample.instances for sample in test.samples], test.classes)
    found = figures([model.predict(sample.path) for sample in test.samples], test.classes)

    print("class, true count, model's count, images, checks; then for the count and for the area:")
    print("answered, covered, width, width without the model")
    images = len(true)
    for index, label in enumerate(test.classes):
        for copies, checks in ((1, 10), (LARGE, 10), (LARGE, 10 + checks_to_halve(10, LARGE * images))):
            truth, guess = (np.tile(each[:, index], (copies, 1)) for each in (true, found))
            cells = [
                f"{answered:6.1%} {covered:6.1%} {width:5.0%} {alone:5.0%}"
                for (answered, covered, width), (*_, alone) in zip(
                    simulate(truth, guess, checks), simulate(truth, 0 * guess, checks), strict=True
                )
            ]
            print(
                f"{label:22}{truth[:, 0].sum():6}{guess[:, 0].sum():6}{len(truth):5}{checks:4} |",
                " |".join(cells),
            )


if __name__ == "__main__":
    main()
