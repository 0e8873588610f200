"""From detections to masks: boxes prompt SAM2, and the mask that the detector agrees with most is kept."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from maskloop.loop.scenes import CachedScene
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.mask import EMPTY_MASK, Mask
from maskloop_core.rescaling import resampled
from maskloop_models.detectors.interface import Detection, Detector
from maskloop_models.sam2 import Decoder, Prompt

_SETTLED = 0.8  # a mask that agrees this well spares the detection's other boxes
_SAMPLES_PER_CELL = 4  # along a side
_DUPLICATE = 0.5


class _Attempt(NamedTuple):
    mask: Mask = EMPTY_MASK
    sureness: float = 0  # SAM2's own
    agreement: float = 0

    @property
    def merit(self) -> float:
        return self.agreement * self.sureness**0.5


def outline(detector: Detector, decoder: Decoder, scene: CachedScene, min_score: float = 0) -> list[Instance]:
    """Return a scene's objects, best first. A mask can lower its detection's score, but never raise it."""
    features = scene.decoder_features()
    detections = [detection for detection in detector.detect(scene) if detection.score >= min_score]
    best = [_Attempt()] * len(detections)
    for turn in count():
        prompts = {
            index: Prompt(tuple(np.multiply(detection.boxes_xyxy[turn], scene.size_hw[::-1] * 2)))
            for index, detection in enumerate(detections)
            if turn < len(detection.boxes_xyxy) and best[index].agreement < _SETTLED
        }
        if not prompts:
            break
        masks = decoder.decode(features, scene.size_hw, list(prompts.values()))
        for index, scored in zip(prompts, masks, strict=True):
            attempt = _Attempt(
                scored.mask, scored.score, _agreement(detections[index], scored.mask, scene.size_hw)
            )
            best[index] = max(best[index], attempt, key=lambda each: each.merit)
    instances = [
        Instance(detection.label, mask, Provenance.MODEL, score)
        for detection, (mask, sureness, agreement) in zip(detections, best, strict=True)
        if mask and (score := round(detection.score * sureness * agreement**0.25, 4)) >= min_score
    ]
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
