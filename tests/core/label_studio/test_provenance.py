"""Which regions of an annotation are untouched pre-labels."""

from copy import deepcopy
from pathlib import Path

import pytest

from maskloop.studio.classes import with_classes_renamed
from maskloop.studio.templates import label_config
from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.provenance import sealed
from maskloop_core.label_studio.results import instance_to_results
from maskloop_core.label_studio.tasks import with_labels
from tests.shapes import CUT_LEAF, RING, SIZE_HW

DRAWN, APPROVED, MODEL = Provenance.DRAWN, Provenance.APPROVED, Provenance.MODEL
POLYGONS = label_config(["soy", "weed"])


def region(xml=POLYGONS, mask=RING, label="soy"):
    return instance_to_results(Instance(label, mask), parse_config(xml), SIZE_HW, region_id="r")


def read(results, origin, xml=POLYGONS, predicted=()):
    """Without an origin, the annotation is one that no editor has saved."""
    annotation = {"result": [each | ({"origin": origin} if origin else {}) for each in results]}
    task = {
        "data": {},
        "annotations": [annotation | {"parent_prediction": 1}],
        "predictions": [{"result": predicted}],
    }
    return with_labels(Sample("a", Path("a"), SIZE_HW), task, None, parse_config(xml))


def provenance(*arguments, **options):
    (instance,) = read(*arguments, **options).instances
    return instance.provenance


@pytest.mark.parametrize("shape", ["polygon", "bitmask", "brush"])
@pytest.mark.parametrize("origin", ["prediction", "prediction-changed", "manual"])
@pytest.mark.parametrize("is_ours", [True, False])
def test_shape_and_class_decide_whatever_the_origin(shape, origin, is_ours):
    xml = label_config(["soy", "weed"], shape)
    offered = sealed(region(xml)) if is_ours else region(xml)
    # A new round may have rewritten our own prediction meanwhile.
    predicted = sealed(region(xml, CUT_LEAF)) if is_ours else offered
    submitted = [offered, region(xml, CUT_LEAF), region(xml, label="weed")]
    assert [
        provenance([each | {"id": offered[0]["id"]} for each in results], origin, xml, predicted)
        for results in submitted
    ] == [APPROVED, DRAWN, DRAWN]


@pytest.mark.parametrize(("shift_percent", "expected"), [(1e-12, APPROVED), (0.01, DRAWN)])
def test_one_dragged_vertex_counts_but_the_editors_arithmetic_does_not(shift_percent, expected):
    results = deepcopy(sealed(region()))
    results[0]["value"]["points"][3][0] += shift_percent
    assert provenance(results, "prediction") is expected


def test_predictions_turned_into_annotations_stay_model_labels():
    assert provenance(sealed(region()), None) is provenance(region(), None) is MODEL
    assert read([], None).partial


def test_renaming_a_class_leaves_its_prelabels_untouched():
    xml, offered = with_classes_renamed(POLYGONS, ["soy"], "soybean"), sealed(region())
    renamed = [each | {"id": offered[0]["id"]} for each in region(xml, label="soybean")]
    for results in (offered, renamed):
        (instance,) = read(results, "prediction", xml).instances
        assert (instance.label, instance.provenance) == ("soybean", APPROVED)
