from pathlib import Path

from maskloop.studio.templates import label_config
from maskloop_core.dataset import Instance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.label_studio.config import LABELLED_AREA, PARTLY_LABELLED, parse_config
from maskloop_core.label_studio.provenance import sealed
from maskloop_core.label_studio.results import instance_to_results, labelled_area_to_results
from maskloop_core.label_studio.tasks import with_labels
from tests.rasters import disc

CONFIG, SIZE_HW = parse_config(label_config(["plant", "weed"])), (100, 200)
TICK = {"from_name": "completeness", "type": "choices", "value": {"choices": [PARTLY_LABELLED]}}


def area(x, width):
    value = {"x": x, "y": 0, "width": width, "height": 100}
    return {
        "id": f"area{x}",
        "from_name": LABELLED_AREA,
        "to_name": "image",
        "type": "rectangle",
        "value": value,
    }


def plant(x, label="plant"):
    return instance_to_results(Instance(label, disc(x, 50, 8).mask), CONFIG, SIZE_HW, region_id=str(x))


def read(*results):
    task = {"data": {}, "annotations": [{"result": list(results), "lead_time": 1}]}
    return with_labels(Sample("", Path(), SIZE_HW), task, None, CONFIG)


def test_areas_add_up_and_are_no_objects():
    sample = read(area(0, 20), area(10, 20), TICK)
    assert (sample.partial, sample.instances) == (True, ())
    assert sample.labelled_area == Mask.filled(Window(0, 0, 60, 100))
    assert not read(area(0, 60), area(50, 50)).partial


def test_outside_the_area_only_drawn_objects_count():
    sample = read(area(0, 30), *sealed(plant(20)), *sealed(plant(60)), *sealed(plant(120)), *plant(160))
    assert [round(each.mask.box_xyxy.centre_xy[0], -1) for each in sample.instances] == [20, 60, 160]


def test_a_region_without_a_class_is_never_taken_for_background():
    sample = read(area(0, 30), *plant(20, label=""))
    assert (sample.partial, sample.labelled_area) == (True, None)


def test_a_rectangular_area_is_written_as_it_is_read():
    rectangle = Mask.filled(Window(13, 7, 151, 64))
    assert read(*labelled_area_to_results(rectangle, CONFIG, SIZE_HW)).labelled_area == rectangle
    assert labelled_area_to_results(disc(50, 50, 20).mask, CONFIG, SIZE_HW) == []
