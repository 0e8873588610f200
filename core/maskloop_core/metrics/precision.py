"""How well predicted instances match true ones, by COCO's rules, for masks or for their bounding boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Instance

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_STEPS = np.linspace(0, 1, 101)

Shape = Literal["mask", "box"]
Comparison = tuple[Sequence[Instance], Sequence[Instance]]  # one image's true instances, then its predicted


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
            predicted = _best_first(instance for instance in all_predicted if instance.label == label)
            true_count += len(true)
            scores += [_score(instance) for instance in predicted]
            hits.append(_match(iou_matrix(predicted, true, shape), IOU_THRESHOLDS) >= 0)
        order = np.argsort(-np.array(scores), kind="stable")
        rankings[label] = Ranking(true_count, np.array(scores)[order], np.concatenate(hits)[order])
    return rankings


def mean_ap(images: Iterable[Comparison], shape: Shape = "mask") -> tuple[float, float]:
    """Return mAP50 and mAP50-95, which are zero if there is no true instance."""
    rankings = rank_predictions(images, shape).values()
    count = max(len(rankings), 1)
    return sum(r.ap50 for r in rankings) / count, sum(r.ap50_95 for r in rankings) / count


def instance_confusion(images: Iterable[Comparison], classes: Sequence[str]) -> NDArray[np.int64]:
    """Count objects by true class (row) and predicted class, matched at mask IoU 0.5. Index 0 is "none"."""
    index = {label: position for position, label in enumerate(classes, start=1)}
    counts = np.zeros((len(classes) + 1,) * 2, np.int64)
    for true, unordered in images:
        predicted = _best_first(unordered)
        partners = _match(iou_matrix(predicted, true), IOU_THRESHOLDS[:1])[:, 0]
        for instance, partner in zip(predicted, partners, strict=True):
            counts[index[true[partner].label] if partner >= 0 else 0, index[instance.label]] += 1
        for missed in set(range(len(true))) - set(partners):
            counts[index[true[missed].label], 0] += 1
    return counts


def pixel_confusion(
    true: NDArray[np.integer], predicted: NDArray[np.integer], size: int
) -> NDArray[np.int64]:
    """Count the pixels of two class maps by true class (row) and predicted class."""
    pairs = true.ravel().astype(np.int32) * size + predicted.ravel()
    return np.bincount(pairs, minlength=size * size).reshape(size, size)


def pixel_scores(confusion: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each class's IoU and pixel accuracy, which are NaN where the class gives nothing to judge."""
    right, true, predicted = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return right / (true + predicted - right), right / true


def iou_matrix(
    rows: Sequence[Instance], columns: Sequence[Instance], shape: Shape = "mask"
) -> NDArray[np.float64]:
    a = np.array([instance.mask.box_xyxy for instance in rows], float).reshape(-1, 1, 4)
    b = np.array([instance.mask.box_xyxy for instance in columns], float).reshape(1, -1, 4)
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=2)
    if shape == "box":
        areas = (a[..., 2:] - a[..., :2]).prod(axis=2) + (b[..., 2:] - b[..., :2]).prod(axis=2)
        return shared / np.maximum(areas - shared, 1)
    ious = np.zeros_like(shared)
    for row, column in zip(*np.nonzero(shared), strict=True):
        ious[row, column] = rows[row].mask.iou(columns[column].mask)
    return ious


def _match(ious: NDArray[np.float64], thresholds: NDArray[np.floating]) -> NDArray[np.int64]:
    """Give each prediction (row) in turn the best free true object, or -1, once per threshold."""
    partners = np.full((len(ious), len(thresholds)), -1)
    taken = np.zeros((len(thresholds), ious.shape[1]), bool)
    for row in np.flatnonzero((ious >= thresholds[0]).any(axis=1)):
        offers = np.where(taken, 0, ious[row])
        best = ious.shape[1] - 1 - offers[:, ::-1].argmax(axis=1)  # COCO gives a tie to the later object
        matched = offers.max(axis=1) >= thresholds
        partners[row, matched] = best[matched]
        taken[matched, best[matched]] = True
    return partners


def _score(instance: Instance) -> float:
    return 1.0 if instance.score is None else instance.score


def _best_first(instances: Iterable[Instance]) -> list[Instance]:
    return sorted(instances, key=_score, reverse=True)
