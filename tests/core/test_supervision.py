from dataclasses import replace

import numpy as np
import pytest
import supervision

from maskloop import Prediction
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.supervision import from_supervision, to_supervision


def test_instances_come_back_as_they_went(demo):
    instances = tuple(replace(i, provenance=Provenance.MODEL, score=0.75) for i in demo.samples[0].instances)
    detections = Prediction(replace(demo.samples[0], instances=instances), demo.classes).to_supervision()
    assert detections.area.tolist() == [instance.mask.area for instance in instances]
    assert [demo.classes[index] for index in detections.class_id] == [each.label for each in instances]
    assert from_supervision(detections) == instances


def test_an_image_without_objects_gives_empty_detections(demo):
    detections = to_supervision(replace(demo.samples[0], instances=()), demo.classes)
    assert detections.is_empty()
    assert from_supervision(detections) == from_supervision(supervision.Detections.empty()) == ()


def test_boxes_alone_stay_boxes_and_take_their_names_from_the_classes():
    detections = supervision.Detections(
        np.array([[-2, 1.2, 4.8, 6], [3, 3, 3, 3]]), class_id=np.array([1, 0])
    )
    box = Instance("weed", Mask.filled(Window(0, 1, 5, 6)), Provenance.MODEL, box_only=True)
    assert from_supervision(detections, ["soy", "weed"]) == (box,)
    with pytest.raises(MaskloopError, match="none for id 1"):
        from_supervision(detections)
