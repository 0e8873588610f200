"""Pairing the objects that a model shows with the true ones, and counting the edits that are left."""

from collections.abc import Sequence

import numpy as np

from maskloop_core.dataset import Instance
from maskloop_core.metrics.precision import iou_matrix

MIN_IOU = 0.5


def match(true: Sequence[Instance], shown: Sequence[Instance]) -> list[int | None]:
    """Give each shown object in turn the position of the free true one of its class that it fits best.

    It gets None if none fits. A true object that has no outline is compared by its box.
    """
    if not true:
        return [None] * len(shown)
    ious = iou_matrix(shown, true)
    if any(box_only := [instance.box_only for instance in true]):
        ious = np.where(box_only, iou_matrix(shown, true, "box"), ious)
    labels = np.array([instance.label for instance in true])
    partners: list[int | None] = []
    for instance, row in zip(shown, ious, strict=True):
        best = int((row * (labels == instance.label)).argmax())
        fits = row[best] >= MIN_IOU and labels[best] == instance.label
        partners.append(best if fits else None)
        if fits:
            ious[:, best] = 0
    return partners


def box_movement(before: Sequence[Instance], after: Sequence[Instance]) -> list[float]:
    """Return 1 - IoU for the boxes of each object that is found both times."""
    ious = iou_matrix(after, before, "box")
    return [1 - ious[row, column] for row, column in enumerate(match(before, after)) if column is not None]
