"""Scoring a predictor on labelled images, with the papers' metrics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Sample
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Window
from maskloop_core.metrics.precision import (
    Comparison,
    mean_ap,
    pixel_confusion,
    pixel_scores,
    rank_predictions,
)
from maskloop_core.progress import Progress, silent
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import Card

LOWEST_SCORE = 0.01  # where the precision-recall curves end
FEWEST_TO_TUNE_ON = 30  # true objects
_BAND_PIXELS = 1 << 24


def compare(predictor: Predictor, samples: Sequence[Sample], progress: Progress = silent) -> list[Comparison]:
    """Pair each image's labels with its predictions, down to the least likely."""
    images: list[Comparison] = []
    for done, sample in enumerate(samples):
        progress("Predicting", done, len(samples))
        images.append((sample.instances, predictor.predict(sample.path, LOWEST_SCORE)))
    return images


def headline_scores(card: Card, samples: Sequence[Sample], images: Sequence[Comparison]) -> dict[str, float]:
    if card.semantic:
        iou, accuracy = pixel_scores(confusion_of_pixels(card.classes, samples, images))
        return {"miou": float(np.nanmean(iou)), "mean_pixel_accuracy": float(np.nanmean(accuracy))}
    return dict(zip(("mask_map50", "mask_map50_95"), mean_ap(images), strict=True))


def confusion_of_pixels(
    classes: Sequence[str], samples: Sequence[Sample], images: Sequence[Comparison]
) -> NDArray[np.int64]:
    """Count at full resolution, in bands of rows, since an orthomosaic would not fit in memory."""
    confusion = np.zeros((len(classes) + 1,) * 2, np.int64)
    for sample, sides in zip(samples, images, strict=True):
        height, width = sample.size_hw
        rows = max(1, _BAND_PIXELS // width)
        for top in range(0, height, rows):
            band = Window(0, top, width, min(height, top + rows))
            true, predicted = (label_map(side, classes, band) for side in sides)
            confusion += pixel_confusion(true, predicted, len(confusion))
    return confusion


def best_min_score(images: Sequence[Comparison]) -> float | None:
    """Return the threshold with the best F1 over all objects, or None if they are too few to tell."""
    rankings = rank_predictions(images).values()
    true_count = sum(ranking.true_count for ranking in rankings)
    if true_count < FEWEST_TO_TUNE_ON:
        return None
    scores = np.concatenate([ranking.scores for ranking in rankings])
    hits = np.concatenate([ranking.hits[:, 0] for ranking in rankings])
    thresholds = np.arange(5, 80) / 100
    shown = scores >= thresholds[:, None]
    f1 = 2 * (shown & hits).sum(axis=1) / (shown.sum(axis=1) + true_count)
    # The middle of the plateau carries over to new images better than its highest point.
    return round(float(np.median(thresholds[f1 >= 0.98 * f1.max()])), 2) if f1.any() else None
