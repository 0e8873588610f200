"""Pairing the objects that a model shows with the true ones, by COCO's rules."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Instance

MIN_IOU = 0.5

Shape = Literal["mask", "box"]
Comparison = tuple[Sequence[Instance], Sequence[Instance]]  # one image's true instances, then its predicted


def match(true: Sequence[Instance], shown: Sequence[Instance], min_iou: float = MIN_IOU) -> list[int | None]:
    """Give each shown object in turn the position of the free true one of its class that it fits best.

    It gets None if none fits. A true object that has no outline is compared by its box.
    """
    if not true:
        return [None] * len(shown)
    ious = iou_matrix(shown, true)
    if any(box_only := [instance.box_only for instance in true]):
        ious = np.where(box_only, iou_matrix(shown, true, "box"), ious)
    same_class = np.array([each.label for each in shown], str)[:, None] == [each.label for each in true]
    partners = greedy_match(ious * same_class, [min_iou])[:, 0].tolist()
    return [partner if partner >= 0 else None for partner in partners]


def box_movement(before: Sequence[Instance], after: Sequence[Instance]) -> list[float]:
    """Return 1 - IoU for the boxes of each object that is found both times."""
    ious = iou_matrix(after, before, "box")
    return [1 - ious[row, column] for row, column in enumerate(match(before, after)) if column is not None]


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


def greedy_match(ious: NDArray[np.float64], thresholds: Sequence[float]) -> NDArray[np.int64]:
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


def score_of(instance: Instance) -> float:
    return 1.0 if instance.score is None else instance.score


def best_first(instances: Iterable[Instance]) -> list[Instance]:
    return sorted(instances, key=score_of, reverse=True)
