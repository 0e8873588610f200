"""Which object a gesture acts on. SAM2 is stood in for by fixed answers; test_addon.py has the real one."""

from dataclasses import replace

import pytest

from maskloop.inference.gestures import Canvas
from maskloop.service.server.gestures import answer_gesture
from maskloop.service.server.messages import Gesture
from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import parse_config
from tests.field import A_XY, CONFIG, SIZE_HW, A, C, as_results
from tests.shapes import box

LEAF, PLANT, ROW = box(0, 0, 20, 20), box(0, 0, 60, 40), box(0, 0, 200, 40)


def canvas(found, **objects):
    instances = {id: Instance(*each) for id, each in objects.items()}
    return Canvas(instances, lambda prompt: found, "crop", "new")


def masks(edit):
    return {id: instance.mask for id, instance in edit.put.items()}


def test_readings_go_up_in_size_and_come_round():
    def segment(prompt):
        return PLANT if prompt.reading is None else (ROW, LEAF, PLANT)[prompt.reading]

    readings = [Canvas({}, segment, "crop", "new", reading=turn).click((5, 5)) for turn in range(4)]
    assert [masks(edit)["new"] for edit in readings] == [PLANT, ROW, LEAF, PLANT]


def test_a_new_object_leaves_its_neighbour_out_but_may_lie_on_another_class():
    assert masks(canvas(ROW, old=("crop", PLANT)).click((100, 5))) == {"new": ROW - PLANT}
    assert masks(canvas(LEAF, old=("weed", PLANT)).box((0, 0), (20, 20))) == {"new": LEAF}


def test_a_box_mends_the_label_that_its_object_has():
    assert masks(canvas(PLANT, old=("weed", box(0, 0, 58, 40))).box((0, 0), (60, 40))) == {"old": PLANT}
    assert masks(canvas(PLANT, old=("crop", ROW)).box((0, 0), (60, 40))) == {"old": ROW - PLANT, "new": PLANT}
    merged = canvas(ROW, leaf=("crop", LEAF), rest=("crop", ROW - PLANT), spot=("weed", LEAF)).box(
        (0, 0), (200, 40)
    )
    assert (masks(merged), merged.remove) == ({"rest": ROW}, ("leaf",))
    halves = canvas(ROW, plant=("weed", PLANT), rest=("weed", ROW - PLANT)).box((0, 0), (200, 40))
    assert (list(masks(halves).values()), len(halves.remove)) == ([ROW], 1)


@pytest.mark.parametrize(
    ("hints", "owner"),
    [
        ({}, "near"),
        ({"latest": "fairly near"}, "fairly near"),
        ({"latest": "far"}, "near"),
        ({"selected": "far"}, "far"),
    ],
)
def test_a_part_goes_to_the_selected_object_or_a_near_one(hints, owner):
    lefts = {"near": 25, "fairly near": 30, "far": 300}
    objects = {id: ("crop", box(x, 0, x + 10, 20)) for id, x in lefts.items()}
    assert replace(canvas(LEAF, **objects), **hints).add((10, 10)).put.keys() == {owner}


def test_adding_takes_nothing_away_and_removing_adds_nothing():
    assert masks(canvas(box(30, 0, 90, 40), old=("crop", PLANT)).add((80, 5))) == {"old": box(0, 0, 90, 40)}
    assert masks(canvas(box(30, 0, 90, 40), old=("crop", PLANT)).remove((5, 5))) == {
        "old": box(30, 0, 60, 40)
    }
    assert "Delete" in canvas(PLANT, old=("crop", PLANT)).remove((5, 5)).note


def test_the_smallest_region_under_the_pointer_is_the_one_deleted():
    assert canvas(ROW, row=("crop", ROW), leaf=("weed", LEAF)).delete((5, 5)).remove == ("leaf",)


def ask(name="delete", label="crop", points=None, **fields):
    points = points or [(100 * A_XY[0] / SIZE_HW[1], 100 * A_XY[1] / SIZE_HW[0])]
    gesture = Gesture(name, points, label, **{"regions": as_results({"a": ("crop", A)})} | fields)
    return answer_gesture(gesture, parse_config(CONFIG), SIZE_HW, lambda prompt: A)


def test_a_corrected_region_keeps_all_its_classes():
    regions = as_results({"a": ("crop", A | C)})
    regions[1]["value"]["labels"].append("weed")
    assert ask("split", regions=regions)["put"][1]["value"]["labels"] == ["crop", "weed"]


def test_a_locked_region_is_left_alone():
    assert ask()["remove"] == ("a",)
    assert (ask(locked={"a"})["remove"], ask(locked={"a"})["note"]) == ((), "That region is locked.")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "wave"}, "no gesture 'wave'"),
        ({"name": "box"}, "takes 2 points"),
        ({"label": "gone"}, "no class 'gone'"),
        ({"regions": [{"id": "a", "value": {"points": "here"}}]}, "malformed"),
    ],
)
def test_a_bad_gesture_gets_its_cause(fields, cause):
    with pytest.raises(MaskloopError, match=cause):
        ask(**fields)
