"""To and from the `Detections` of Roboflow's supervision, which is imported only to make them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask, Window

if TYPE_CHECKING:
    from supervision import Detections

_CLASS_NAME = "class_name"  # supervision's key in `Detections.data`


def to_supervision(sample: Sample, classes: Sequence[str]) -> Detections:
    """Each mask becomes an array of the image's full size, as supervision's annotators expect."""
    try:
        from supervision import Detections
    except ModuleNotFoundError:
        raise MaskloopError("supervision is not installed; run `pip install supervision`.") from None

    instances = sample.instances
    masks = np.zeros((len(instances), *sample.size_hw), bool)
    for plane, instance in zip(masks, instances, strict=True):
        plane[instance.mask.box_xyxy.slices] = instance.mask.crop()
    scores = [instance.score for instance in instances]
    return Detections(
        xyxy=np.array([instance.mask.box_xyxy for instance in instances], np.float32).reshape(-1, 4),
        mask=None if any(instance.box_only for instance in instances) else masks,
        confidence=None if None in scores else np.array(scores, np.float32),
        class_id=np.array([classes.index(instance.label) for instance in instances], int),
        data={_CLASS_NAME: np.array([instance.label for instance in instances], str)},
    )


def from_supervision(detections: Detections, classes: Sequence[str] = ()) -> tuple[Instance, ...]:
    """Return a model's instances. `classes` names the class ids of detections that carry no names."""
    instances = []
    for box, pixels, score, class_id, _, data in detections:
        if _CLASS_NAME in data:
            label = str(data[_CLASS_NAME])
        elif class_id is not None and 0 <= class_id.item() < len(classes):
            label = classes[class_id.item()]
        else:
            raise MaskloopError(f"A detection has no class name, and `classes` has none for id {class_id}.")
        if pixels is None:
            mask = Mask.filled(Window(*np.round(box).clip(0).astype(int).tolist()))
        else:
            mask = Mask.from_array(np.asarray(pixels))
        if mask:
            confidence = None if score is None else float(score)
            instances.append(Instance(label, mask, Provenance.MODEL, confidence, box_only=pixels is None))
    return tuple(instances)
