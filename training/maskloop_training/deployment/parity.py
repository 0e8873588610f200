"""Whether two runtimes compute the same model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from maskloop_core.dataset import Instance
from maskloop_core.geometry.label_map import instance_map
from maskloop_core.images import Pixels
from maskloop_core.tiling import Tiling
from maskloop_models.runtimes import Runtime
from maskloop_models.segmenters.framing import as_input
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import SegmenterConfig

_CLEAR_MARGIN = 0.1  # a score this far above a threshold is no borderline case


def output_error(reference: Runtime, other: Runtime, image: Pixels) -> float:
    """Return the largest difference, relative for values above 1. A second shape shows up a size baked in."""
    errors = [
        np.max(np.abs(found - expected) / np.maximum(1, np.abs(expected)))
        for batch in (as_input(image), as_input(np.vstack([image, image])[:, ::2]))
        for expected, found in zip(reference(batch), other(batch), strict=True)
    ]
    return float(np.max(errors))


def output_drift(reference: Runtime, other: Runtime, image: Pixels) -> float:
    """Return the mean difference of the first output over its mean size, which rounding hardly moves."""
    expected, found = (runtime(as_input(image))[0] for runtime in (reference, other))
    return float(np.abs(found - expected).mean() / np.abs(expected).mean())


def mask_agreement(
    config: SegmenterConfig, first: Runtime, second: Runtime, images: Sequence[Pixels]
) -> float:
    """Return the share of either runtime's clear instances' pixels that the other gives the same class."""
    untiled = replace(config, tiling=Tiling())
    clear = (0.5 if config.semantic else config.min_score) + _CLEAR_MARGIN
    agreed = total = 0
    for image in images:
        a, b = (
            Predictor(untiled, runtime).predict(image, config.min_score / 2) for runtime in (first, second)
        )
        for instances, others in ((a, b), (b, a)):
            for instance in instances:
                if (instance.score or 0) >= clear:
                    agreed += _covered(instance, others)
                    total += instance.mask.area
    return agreed / total if total else 1.0


def _covered(instance: Instance, others: Sequence[Instance]) -> int:
    alike = [other for other in others if other.label == instance.label]
    return int(np.count_nonzero(instance_map(alike, instance.mask.box_xyxy)[instance.mask.crop()]))
