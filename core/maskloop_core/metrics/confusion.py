"""Which class was taken for which, by objects and by pixels."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from maskloop_core.metrics.matching import MIN_IOU, Comparison, best_first, greedy_match, iou_matrix


def instance_confusion(images: Iterable[Comparison], classes: Sequence[str]) -> NDArray[np.int64]:
    """Count objects by true class (row) and predicted class, matched at mask IoU 0.5. Index 0 is "none"."""
    index = {label: position for position, label in enumerate(classes, start=1)}
    counts = np.zeros((len(classes) + 1,) * 2, np.int64)
    for true, unordered in images:
        predicted = best_first(unordered)
        partners = greedy_match(iou_matrix(predicted, true), [MIN_IOU])[:, 0]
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
