"""A total with an error bar, from a model's figure for every image and a person's for a random few.

The total is the ratio estimator of survey sampling, with the model as the auxiliary variable: a good model
narrows the interval, and a poor one does not make it wrong. The errors of a rare class are too skewed for
Student's interval, so what the model missed and what it added each get Fay and Feuer's gamma interval.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

LEAST_CHECKS = 10
_LEAST_SHOWING_FOR_AREA = 8  # checked images that show the class: areas vary far more than counts
_TAIL = 0.025
# A model that finds under half says little of the rest, and the checks' mean makes up for it more steadily.
_MOST_RATIO = 2.0
# The size of an error that the checks may have missed, chosen on training images. For a class that few
# images show, it is in times the most that one of them holds; for any class, in times the typical figure.
_RARE_COUNT_SURPRISE, _RARE_AREA_SURPRISE, _LEAST_SURPRISE = 1.5, 4.0, 0.1


@dataclass(frozen=True, slots=True)
class Estimate:
    """A total and its 95% interval."""

    total: float
    low: float
    high: float


def estimate_class(
    found: ArrayLike, checked: ArrayLike, known: ArrayLike = (0, 0)
) -> tuple[Estimate | None, Estimate | None]:
    """Estimate the count and the area that a person would find in all the images. None is "not known".

    `found` is (N, 2), the model's count and area in each image, in random order. `checked` is (n, 2), a
    person's in the first n. `known` is added as it is, for images that were labelled without being drawn.
    """
    model, true = (np.reshape(figures, (-1, 2)).astype(float) for figures in (found, checked))
    certain = (true.sum(axis=0) + known).tolist()
    if len(true) == len(model):
        return Estimate(*certain[:1] * 3), Estimate(*certain[1:] * 3)
    showing = np.count_nonzero(true[:, 1])
    if len(true) < LEAST_CHECKS or not showing:
        return None, None
    count = _estimate(model[:, 0], true[:, 0], certain[0], _RARE_COUNT_SURPRISE)
    if showing < _LEAST_SHOWING_FOR_AREA:
        return count, None
    return count, _estimate(model[:, 1], true[:, 1], certain[1], _RARE_AREA_SURPRISE)


def checks_to_halve(checks: int, population: int) -> int:
    """Return how many more checks would halve an interval, whose width goes as the root of 1/n - 1/N."""
    return math.ceil(4 * checks * population / (population + 3 * checks)) - checks if checks else 0


def _estimate(model: np.ndarray, true: np.ndarray, certain: float, rare_surprise: float) -> Estimate:
    seen, unseen = model[: len(true)], model[len(true) :]
    typical = max(_typical(true), _typical(model))
    # One imagined image on which both agree keeps the ratio sane where the model found little.
    ratio = min((true.sum() + typical) / (seen.sum() + typical), _MOST_RATIO)
    total = certain + max(0.0, float(ratio * unseen.sum() + len(unseen) * (true - ratio * seen).mean()))

    # Each check is compared with the ratio of the others, since it pulls the common one towards itself.
    ratios = (true.sum() - true + typical) / (seen.sum() - seen + typical)
    errors = true - seen * ratios.clip(max=_MOST_RATIO)
    errors -= errors.mean()
    # A few checks mostly miss the image on which the model fails worst, so allow for one more error.
    if_rare = rare_surprise * (true == 0).mean() * max(true.max(), typical)
    surprise = max(np.abs(errors).max(), if_rare, _LEAST_SURPRISE * typical, 1)
    less_missed, more_missed = _margins(errors.clip(min=0), surprise)
    less_added, more_added = _margins(-errors.clip(max=0), surprise)
    expansion = math.sqrt(len(model) * len(unseen)) / len(true)
    low = total - expansion * math.hypot(less_missed, more_added)
    return Estimate(total, max(certain, low), total + expansion * math.hypot(more_missed, less_added))


def _margins(errors: np.ndarray, surprise: float) -> tuple[float, float]:
    """Return how far below and above their sum the expected sum of these errors may lie."""
    from scipy.special import gammaincinv  # it takes a while to load

    def quantile(mean: float, variance: float, level: float) -> float:
        return float(gammaincinv(mean**2 / variance, level)) * variance / mean if variance else 0.0

    total, squares = float(errors.sum()), float((errors**2).sum())
    low, high = quantile(total, squares, _TAIL), quantile(total + surprise, squares + surprise**2, 1 - _TAIL)
    return total - low, high - total


def _typical(figures: np.ndarray) -> float:
    return float(figures[figures > 0].mean()) if figures.any() else 0.0
