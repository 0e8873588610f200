"""Judging a detector by the edits that its pre-labels leave to a person, and choosing what to show."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from maskloop_core.metrics.matching import Comparison, match

DEFAULT_THRESHOLD = 0.4
SHOW_NOTHING = 1.0  # scores stay below it
_THRESHOLDS = np.arange(0.1, 0.95, 0.01)
# A few held-out images give a ragged curve. It is smoothed over this much of the score, and each 0.1
# that the threshold moves from the default has to save this many edits.
_SMOOTHING = 0.03
_EDITS_PER_TENTH = 3.0


@dataclass(frozen=True, slots=True)
class Verdict:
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


def judge(images: Iterable[Comparison], threshold: float | None = None) -> Verdict:
    """Take each image's true objects and its candidates, best first.

    Without a threshold, use the one that leaves the fewest edits, which may be to show nothing.
    """
    true_count, all_scores, all_hits = 0, [], []
    for true, candidates in images:
        true_count += len(true)
        all_scores += [candidate.score for candidate in candidates]
        all_hits += [partner is not None for partner in match(true, candidates)]
    scores, hits = np.array(all_scores, float), np.array(all_hits, bool)

    def at(threshold: float) -> Verdict:
        shown = scores >= threshold
        return Verdict(threshold, true_count, int(shown.sum()), int(hits[shown].sum()))

    if threshold is not None:
        return at(threshold)
    visible = (1 + np.tanh((scores - _THRESHOLDS[:, None]) / (2 * _SMOOTHING))) / 2
    costs = visible @ np.where(hits, -1, 1) + _EDITS_PER_TENTH * 10 * abs(_THRESHOLDS - DEFAULT_THRESHOLD)
    best = at(round(float(_THRESHOLDS[costs.argmin()]), 2))
    return best if best.edits <= true_count else at(SHOW_NOTHING)
