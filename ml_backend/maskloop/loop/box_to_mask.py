"""From detections to masks: each box prompts SAM2, together with the detector's sketch if it has one."""

from collections.abc import Sequence

import cv2
import numpy as np

from maskloop.embeddings.encoders import FOR_DECODING, Encoders
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.images.tiles import Tile
from maskloop_core.metrics.matching import best_first
from maskloop_core.tiling.merge import meeting
from maskloop_models.detectors.interface import Detection, Detector
from maskloop_models.sam2 import Decoder, Prompt

_SAMPLES_PER_CELL = 4  # along a side
_DUPLICATE = 0.5


def find_instances(
    encoders: Encoders, detector: Detector, decoder: Decoder, tile: Tile, min_score: float = 0
) -> list[Instance]:
    """Return a tile's objects, best first. A mask can lower its detection's score, but never raise it."""
    size_hw = tile.size_hw
    detections = [
        each for each in detector.detect(encoders.features(tile, detector.needs)) if each.score >= min_score
    ]
    found = [
        (each.label, resampled(Mask.from_array(each.mask), each.mask.shape, size_hw), each.score)
        for each in detections
        if each.mask is not None
    ]
    if boxes := [each for each in detections if each.mask is None]:
        prompts = [prompt_for(box, size_hw) for box in boxes]
        answers = decoder.decode(encoders.features(tile, FOR_DECODING), size_hw, prompts)
        found += [
            (box.label, answer.mask, box.score * answer.score * _agreement(box, answer.mask, size_hw) ** 0.25)
            for box, answer in zip(boxes, answers, strict=True)
        ]
    instances = (
        Instance(label, mask, Provenance.MODEL, round(score, 4))
        for label, mask, score in found
        if mask and round(score, 4) >= min_score
    )
    return _without_duplicates(best_first(instances))


def prompt_for(detection: Detection, size_hw: tuple[int, int]) -> Prompt:
    return Prompt(tuple(np.multiply(detection.box_xyxy, size_hw[::-1] * 2)), sketch=detection.sketch)


def _agreement(detection: Detection, mask: Mask, size_hw: tuple[int, int]) -> float:
    """Return the soft IoU of a mask and the detector's own idea of the object, or 1 if it has none."""
    if detection.sketch is None:
        return 1
    fine_hw = (len(detection.sketch) * _SAMPLES_PER_CELL,) * 2
    fine = resampled(mask, size_hw, fine_hw).to_array(fine_hw).astype(np.float32)
    cells = cv2.resize(fine, detection.sketch.shape, interpolation=cv2.INTER_AREA)
    return float(
        np.minimum(cells, detection.sketch).sum() / (np.maximum(cells, detection.sketch).sum() + 1e-6)
    )


def _without_duplicates(by_score: Sequence[Instance]) -> list[Instance]:
    boxes = [instance.mask.box_xyxy for instance in by_score]
    dropped: set[int] = set()
    for worse, better in meeting(boxes, boxes):
        if (
            better < worse
            and dropped.isdisjoint((better, worse))
            and _repeats(by_score[worse], by_score[better])
        ):
            dropped.add(worse)
    return [instance for index, instance in enumerate(by_score) if index not in dropped]


def _repeats(a: Instance, b: Instance) -> bool:
    """An object may lie inside one of another class, as a lesion does in a leaf, but not one of its own."""
    areas = a.mask.area, b.mask.area
    return a.mask.overlap(b.mask) > _DUPLICATE * (min(areas) if a.label == b.label else max(areas))
