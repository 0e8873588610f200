"""Precision, recall and their average, by COCO's rules, for masks or for their bounding boxes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskloop_core.metrics.matching import Comparison, Shape, best_first, greedy_match, iou_matrix, score_of

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
RECALL_STEPS = np.linspace(0, 1, 101)


class OperatingPoint(NamedTuple):
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, slots=True)
class Ranking:
    """One class's predictions over all images, best first, and which of them found a true object."""

    true_count: int
    scores: NDArray[np.float64]  # (N,), descending
    hits: NDArray[np.bool_]  # (N, 10), a column per IoU threshold

    def precision_curve(self, iou_index: int = 0) -> NDArray[np.float64]:
        """Return the best precision that reaches each of `RECALL_STEPS`."""
        found = np.cumsum(self.hits[:, iou_index])
        precision = np.append(found / np.arange(1, len(found) + 1), 0.0)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        return envelope[np.searchsorted(found / self.true_count, RECALL_STEPS)]

    @property
    def ap50(self) -> float:
        return float(self.precision_curve().mean())

    @property
    def ap50_95(self) -> float:
        return float(np.mean([self.precision_curve(index) for index in range(len(IOU_THRESHOLDS))]))

    def at(self, min_score: float) -> OperatingPoint:
        """Judge, at IoU 0.5, the predictions that score at least `min_score`."""
        shown = self.hits[self.scores >= min_score, 0]
        found = int(shown.sum())
        return OperatingPoint(
            found / max(len(shown), 1), found / self.true_count, 2 * found / (len(shown) + self.true_count)
        )


def rank_predictions(images: Iterable[Comparison], shape: Shape = "mask") -> dict[str, Ranking]:
    """Rank the predictions of each class that has a true instance. An image may have any number of them."""
    images = list(images)
    rankings = {}
    for label in sorted({instance.label for true, _ in images for instance in true}):
        true_count, scores, hits = 0, [], []
        for all_true, all_predicted in images:
            true = [instance for instance in all_true if instance.label == label]
            predicted = best_first(instance for instance in all_predicted if instance.label == label)
            true_count += len(true)
            scores += [score_of(instance) for instance in predicted]
            hits.append(greedy_match(iou_matrix(predicted, true, shape), IOU_THRESHOLDS) >= 0)
        order = np.argsort(-np.array(scores), kind="stable")
        rankings[label] = Ranking(true_count, np.array(scores)[order], np.concatenate(hits)[order])
    return rankings


def mean_ap(images: Iterable[Comparison], shape: Shape = "mask") -> tuple[float, float]:
    """Return mAP50 and mAP50-95, which are zero if there is no true instance."""
    rankings = rank_predictions(images, shape).values()
    count = max(len(rankings), 1)
    return sum(r.ap50 for r in rankings) / count, sum(r.ap50_95 for r in rankings) / count
