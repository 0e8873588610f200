"""What a model's objects leave for a person to mend, and from which score on they are worth showing."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maskloop_core.metrics.matching import MIN_IOU, Comparison, best_first, match, score_of

SHOW_NOTHING = 1.0  # scores stay below it

_THRESHOLDS = np.arange(5, 95) / 100
# A few validation images give a ragged curve. It is smoothed over this much of the score, and each 0.1
# that the threshold moves from the default has to save this many edits.
_SMOOTHING = 0.03
_EDITS_PER_TENTH = 3.0


@dataclass(frozen=True, slots=True)
class Scores:
    """Counts of objects at one threshold. A right one has a true one's class, and a mask IoU of 0.5."""

    threshold: float
    true: int
    shown: int
    right: int

    @property
    def edits(self) -> int:
        """Objects to add and objects to delete."""
        return self.true + self.shown - 2 * self.right

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.true + self.shown) if self.edits else 1.0


@dataclass(frozen=True, slots=True)
class Matches:
    """Every candidate on some images, however unlikely, and whether it found a true object."""

    true: int
    scores: NDArray[np.float64]  # (N,)
    hits: NDArray[np.bool_]  # (N,)

    @classmethod
    def of(cls, images: Iterable[Comparison], min_iou: float = MIN_IOU) -> Matches:
        true_count = 0
        scores: list[float] = []
        hits: list[bool] = []
        for true, unordered in images:
            candidates = best_first(unordered)
            true_count += len(true)
            scores += map(score_of, candidates)
            hits += [partner is not None for partner in match(true, candidates, min_iou)]
        return cls(true_count, np.array(scores, np.float64), np.array(hits, bool))

    def at(self, threshold: float) -> Scores:
        shown = self.scores >= threshold
        return Scores(threshold, self.true, int(shown.sum()), int(self.hits[shown].sum()))

    def best(self, default: float) -> Scores:
        """Search the threshold with the best F1.

        A candidate raises F1 if its chance to be right is above half of the best F1 (Lipton et al. 2014).
        """
        return self._searched(default, max(self.at(each).f1 for each in _THRESHOLDS) / 2)

    def worth_showing(self, default: float) -> Scores:
        """Return `best`, unless that leaves more edits than showing nothing, and not by chance.

        Then only candidates that are more often right than wrong are shown, or none at all.
        """
        if (best := self.best(default)).edits <= self.true + math.sqrt(self.true):
            return best
        cautious = self._searched(default, 0.5)
        return cautious if cautious.edits <= self.true else self.at(SHOW_NOTHING)

    def _searched(self, default: float, break_even: float) -> Scores:
        visible = (1 + np.tanh((self.scores - _THRESHOLDS[:, None]) / (2 * _SMOOTHING))) / 2
        costs = visible @ (2 * (break_even - self.hits)) + _EDITS_PER_TENTH * 10 * abs(_THRESHOLDS - default)
        return self.at(float(_THRESHOLDS[costs.argmin()]))
