"""Scoring a predictor on labelled images, with the papers' metrics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Sample
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Window
from maskloop_core.labelled_area import objects_inside
from maskloop_core.metrics.confusion import pixel_confusion, pixel_scores
from maskloop_core.metrics.matching import Comparison
from maskloop_core.metrics.precision import mean_ap
from maskloop_core.progress import Progress, silent
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import SegmenterConfig

LOWEST_SCORE = 0.01  # where the precision-recall curves end
_BAND_PIXELS = 1 << 24


def compare(predictor: Predictor, samples: Sequence[Sample], progress: Progress = silent) -> list[Comparison]:
    """Pair each image's labels with its predictions, down to the least likely."""
    images: list[Comparison] = []
    for done, sample in enumerate(samples):
        progress("Predicting", done, len(samples))
        found, area = predictor.predict(sample.path, LOWEST_SCORE, sample.bands), sample.labelled_area
        images.append((sample.instances, objects_inside(found, area, at_least=0.5) if area else found))
    return images


def headline_scores(
    config: SegmenterConfig, samples: Sequence[Sample], images: Sequence[Comparison]
) -> dict[str, float]:
    if config.semantic:
        iou, accuracy = pixel_scores(confusion_of_pixels(config.classes, samples, images))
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
            known = sample.labelled_area.within(band) if sample.labelled_area else ...
            confusion += pixel_confusion(true[known], predicted[known], len(confusion))
    return confusion
