from dataclasses import replace

import pytest
from label_studio_sdk.label_interface import LabelInterface

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import ImageTag, Output, Shape, parse_config
from maskloop_core.label_studio.results import (
    PromptRegion,
    chosen_annotation,
    instance_to_results,
    read_annotation,
    read_prompts,
)
from tests.shapes import CUT_LEAF, IN_CORNER, RING, SIZE_HW, box, disc

CLASSES = '<Label value="leaf"/><Label value="weed"/>'
STOCK = f"""<View><Image name="image" value="$image"/>
  <BrushLabels name="tag" toName="image">{CLASSES}</BrushLabels>
  <KeyPointLabels name="tag2" toName="image" smart="true">{CLASSES}</KeyPointLabels>
  <RectangleLabels name="tag3" toName="image" smart="true">{CLASSES}</RectangleLabels></View>"""


def one_list(output):
    return f"""<View><Labels name="label" toName="image">{CLASSES}</Labels>
      <Image name="image" value="$image"/>
      <KeyPoint name="point" toName="image" smartOnly="true"/>
      <Rectangle name="box" toName="image" smartOnly="true"/><{output} name="out" toName="image"/></View>"""


BRUSH, POLYGON = parse_config(one_list("Brush")), parse_config(one_list("Polygon"))


def region(mask, config=BRUSH, region_id="a", label="leaf", **options):
    return instance_to_results(Instance(label, mask), config, SIZE_HW, region_id=region_id, **options)


def prompt(control, kind, value, **extra):
    shared = {"id": repr(value), "to_name": "image", **extra}
    return [
        {**shared, "from_name": control, "type": kind, "value": value},
        {**shared, "from_name": "label", "type": "labels", "value": {**value, "labels": ["leaf"]}},
    ]


def point(x, y, positive=True):
    return prompt("point", "keypoint", {"x": x / 1.6, "y": y / 1.2, "width": 0.4}, is_positive=positive)


def rectangle(x, y, width, height, rotation=0):
    value = {"x": x / 1.6, "y": y / 1.2, "width": width / 1.6, "height": height / 1.2, "rotation": rotation}
    return prompt("box", "rectangle", value)


def test_the_stock_sam2_config_is_understood():
    config = parse_config(STOCK)
    assert config.output == Output("tag", Shape.BRUSH, has_labels=True, labels_name=None)
    assert (config.classes, config.prompt_controls) == (("leaf", "weed"), {"tag2", "tag3"})


def test_the_first_output_decides_the_image():
    config = parse_config(
        '<View><Image name="a" value="$left"/><Image name="b" valueList="$pages"/>'
        '<Bitmask name="m" toName="b"/><Polygon name="p" toName="a"/></View>'
    )
    assert (config.output.name, config.image) == ("m", ImageTag("b", "pages", is_list=True))


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("<View>", "not valid XML"),
        ("<View/>", "no Image"),
        ('<!DOCTYPE v [<!ENTITY a "b">]><View/>', "DTD"),
        ("<View>" * 500 + "</View>" * 500, "nests"),
        (" " * 2_000_000, "characters"),
    ],
    ids=range(5),
)
def test_a_bad_config_is_refused(xml, cause):
    with pytest.raises(MaskloopError, match=cause):
        parse_config(xml)


@pytest.mark.parametrize("xml", [STOCK, *map(one_list, ["Brush", "Bitmask", "Polygon"])], ids=range(4))
@pytest.mark.parametrize("mask", [RING, CUT_LEAF, IN_CORNER, disc(30, 30, 16)])
def test_an_instance_survives_as_one_valid_region(xml, mask):
    config = parse_config(xml)
    results = region(mask, config, faithful=True)
    assert LabelInterface(xml).validate_prediction({"result": results, "score": 1, "model_version": "v"})
    (instance,), partial = read_annotation(results, SIZE_HW, config=config)
    assert (instance.label, partial) == ("leaf", False)
    assert instance.mask.iou(mask) >= 0.99


@pytest.mark.parametrize("config", [BRUSH, None])
@pytest.mark.parametrize(
    ("leftover", "partial"),
    [
        ([], False),
        (point(20, 40), False),
        (point(40, 40), True),  # in the ring's hole
        (point(40, 40, positive=False), False),
        (rectangle(8, 8, 66, 66), False),
        (rectangle(10, 80, 30, 30), True),
        ([{"type": "choices", "value": {"choices": ["partly labelled"]}}], True),
        (region(box(0, 0, 5, 5), region_id="classless")[:1], True),
    ],
)
def test_leftovers_are_no_instances_but_may_make_the_image_partial(config, leftover, partial):
    drawn = region(RING) + region(CUT_LEAF, region_id="b") + region(IN_CORNER, POLYGON, "c")
    instances, found_partial = read_annotation(drawn + leftover, SIZE_HW, config=config)
    assert (len(instances), found_partial) == (3, partial)


def test_a_box_from_a_plain_tool_is_a_label():
    config = parse_config(one_list("Brush").replace(' smartOnly="true"', ""))
    expected = Instance("leaf", box(10, 20, 40, 60), box_only=True)
    for known in (config, None):
        assert read_annotation(rectangle(10, 20, 30, 40), SIZE_HW, config=known) == ((expected,), False)


@pytest.mark.parametrize(
    ("origin", "provenance"),
    [
        ("prediction", Provenance.APPROVED),
        ("prediction-changed", Provenance.DRAWN),
        ("manual", Provenance.DRAWN),
    ],
)
def test_provenance_follows_origin(origin, provenance):
    (instance,), _ = read_annotation([{**result, "origin": origin} for result in region(RING)], SIZE_HW)
    assert instance.provenance is provenance


def test_each_image_of_a_list_has_its_own_regions():
    results = region(RING, item_index=0) + region(CUT_LEAF, region_id="b", item_index=1)
    assert read_annotation(results, SIZE_HW, item_index=1) == ((Instance("leaf", CUT_LEAF),), False)


def test_an_alias_is_stored_and_its_class_read():
    config = replace(BRUSH, aliases=(("L", "leaf"),))
    results = region(RING, config)
    assert results[1]["value"]["labels"] == ["L"]
    assert read_annotation(results, SIZE_HW, config=config)[0][0].label == "leaf"


def test_a_brush_follows_a_resized_image_but_not_a_different_one():
    (instance,), _ = read_annotation(region(box(10, 10, 20, 30)), (240, 320))
    assert instance.mask == box(20, 20, 40, 60)
    with pytest.raises(MaskloopError, match="labelled at 160x120"):
        read_annotation(region(RING), (160, 120))


def test_prompts_keep_their_order_and_masks_are_not_decoded():
    undecodable = [{"id": "m", "type": "brush", "value": {"rle": "nonsense"}}]
    first, second = read_prompts(point(80, 30, False) + undecodable + rectangle(50, 20, 30, 10, 90), SIZE_HW)
    assert first == PromptRegion(first.id, "leaf", None, point_xy=(80, 30), positive=False)
    assert (second.label, second.box_xyxy) == ("leaf", pytest.approx((40, 20, 50, 50)))


@pytest.mark.parametrize(
    "results", [[None], [{"value": {"x": "left", "y": 1}}], [{"value": {"x": 1e999, "y": 1}}]]
)
def test_malformed_prompts_are_refused(results):
    with pytest.raises(MaskloopError, match="malformed"):
        read_prompts(results, SIZE_HW)


def test_ground_truth_then_the_latest_annotation_counts_and_never_a_skip():
    old, new = {"id": 2, "updated_at": "2026-01-01"}, {"id": 1, "updated_at": "2026-01-02"}
    skip = {"id": 3, "updated_at": "2026-01-03", "was_cancelled": True}
    assert chosen_annotation({"annotations": [skip]}) is None
    assert chosen_annotation({"annotations": [new, old, skip]}) is new
    assert chosen_annotation({"annotations": [new, old | {"ground_truth": True}]})["id"] == 2
