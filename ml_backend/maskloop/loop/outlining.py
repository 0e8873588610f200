"""From detections to masks: each box prompts SAM2, together with the detector's rough mask if it has one."""

from collections.abc import Sequence

import cv2
import numpy as np

from maskloop.loop.scenes import CachedScene
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rescaling import resampled
from maskloop_models.detectors.interface import Detection, Detector
from maskloop_models.sam2 import Decoder, Prompt

_SAMPLES_PER_CELL = 4  # along a side
_DUPLICATE = 0.5


def outline(detector: Detector, decoder: Decoder, scene: CachedScene, min_score: float = 0) -> list[Instance]:
    """Return a scene's objects, best first. A mask can lower its detection's score, but never raise it."""
    features, size_hw = scene.decoder_features(), scene.size_hw
    detections = [detection for detection in detector.detect(scene) if detection.score >= min_score]
    prompts = [
        Prompt(tuple(np.multiply(detection.box_xyxy, size_hw[::-1] * 2)), sketch=detection.support)
        for detection in detections
    ]
    instances = []
    for detection, answer in zip(detections, decoder.decode(features, size_hw, prompts), strict=True):
        score = round(detection.score * answer.score * _agreement(detection, answer.mask, size_hw) ** 0.25, 4)
        if answer.mask and score >= min_score:
            instances.append(Instance(detection.label, answer.mask, Provenance.MODEL, score))
    return _without_duplicates(sorted(instances, key=lambda instance: -(instance.score or 0)))


def _agreement(detection: Detection, mask: Mask, size_hw: tuple[int, int]) -> float:
    """Return the soft IoU of a mask and the detector's own idea of the object, or 1 if it has none."""
    if detection.support is None:
        return 1
    fine_hw = (len(detection.support) * _SAMPLES_PER_CELL,) * 2
    fine = resampled(mask, size_hw, fine_hw).to_array(fine_hw).astype(np.float32)
    cells = cv2.resize(fine, detection.support.shape, interpolation=cv2.INTER_AREA)
    return float(
        np.minimum(cells, detection.support).sum() / (np.maximum(cells, detection.support).sum() + 1e-6)
    )


def _without_duplicates(best_first: Sequence[Instance]) -> list[Instance]:
    kept: list[Instance] = []
    for instance in best_first:
        if not any(_repeats(instance, better) for better in kept):
            kept.append(instance)
    return kept


def _repeats(a: Instance, b: Instance) -> bool:
    """An object may lie inside one of another class, as a lesion does in a leaf, but not one of its own."""
    areas = a.mask.area, b.mask.area
    return a.mask.overlap(b.mask) > _DUPLICATE * (min(areas) if a.label == b.label else max(areas))
