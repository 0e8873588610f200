"""F, its slider and the labelled area in a real browser."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from maskloop_core.dataset import Provenance, Sample
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.tasks import with_labels
from tests.editor import GESTURE_REQUESTS, Editor, new_page
from tests.field import (
    A_XY,
    B_XY,
    C_XY,
    CONFIG,
    SIZE_HW,
    A,
    B,
    C,
    as_results,
    assert_holds,
    label_stream,
    objects_in,
)
from tests.stack import maskloop


@pytest.fixture(scope="module")
def stream(browser, up):
    page, faults = new_page(browser), []
    page.on("pageerror", lambda error: "/maskloop/" in (error.stack or "") and faults.append(error.stack))
    with label_stream(Editor(page, up), CONFIG) as stream:
        yield stream
    assert not faults


def submitted(editor, image):
    task = {"data": {}, "annotations": [{"result": editor.submit(), "lead_time": 1}]}
    return with_labels(Sample("", image, SIZE_HW), task, None, parse_config(CONFIG))


def slide(editor, position):
    editor.page.get_by_role("slider", name="Fewer or more objects").fill(str(position))
    editor.settle()


@contextmanager
def answering(editor, name, change):
    """Alter the backend's answers to one kind of gesture."""

    def alter(route):
        if route.request.post_data_json["context"]["gesture"]["name"] == name:
            route.fulfill(json={"data": change(route.fetch().json()["data"])})
        else:
            route.continue_()

    editor.page.route(GESTURE_REQUESTS, alter)
    yield
    editor.page.unroute_all(behavior="wait")


def covers(editor, mask):
    return any(each.iou(mask) > 0.8 for _, each in objects_in(editor.regions()).values())


def test_f_adds_the_rest_in_one_step_and_learns_from_corrections(stream, field):
    with stream.task(field) as editor:
        editor.press("f")
        expect(editor.page.locator(".maskloop-status")).to_contain_text("nothing to learn from")
        editor.click(A_XY)
        drawn = editor.regions()

        editor.press("f")
        assert (covers(editor, B), covers(editor, C)) == (True, True)
        found = editor.regions()
        editor.press("Control+z")
        assert editor.regions() == drawn
        editor.press("Control+Shift+z")
        assert objects_in(editor.regions()) == objects_in(found)

        slide(editor, 0)
        assert len(editor.regions()) < len(found)
        slide(editor, 0.7)
        assert (covers(editor, B), covers(editor, C)) == (True, True)

        editor.press("Delete", over=C_XY)
        expect(editor.page.locator(".maskloop-slider")).to_be_hidden()
        editor.reload()
        editor.press("f")
        assert (covers(editor, B), covers(editor, C)) == (True, False)
        assert objects_in(drawn).items() <= objects_in(editor.regions()).items()

        by_hand, *others = sorted(submitted(editor, field).instances, key=lambda each: -each.mask.iou(A))
        assert by_hand.provenance is Provenance.DRAWN
        assert {each.provenance for each in others} == {Provenance.APPROVED}
        assert sum(each.mask.iou(B) > 0.5 for each in others) == 1


def test_f_says_when_it_adds_nothing_and_leaves_what_a_person_has_tended(stream, field):
    with stream.task(field) as editor:
        status, slider = (editor.page.locator(f".maskloop-{name}") for name in ("status", "slider"))
        editor.click(A_XY)
        drawn = editor.regions()
        with answering(editor, "similar", lambda data: data | {"found": []}):
            editor.press("f")
        expect(status).to_contain_text("Nothing else looks like these")
        expect(slider).to_be_hidden()
        with answering(editor, "similar", lambda data: data | {"threshold": 1.01}):
            editor.press("f")
        expect(status).to_contain_text("Move the slider")
        assert editor.regions() == drawn
        slide(editor, 0.7)
        assert (covers(editor, B), covers(editor, C)) == (True, True)

        note = "() => { const [, found] = Htx.annotationStore.selected.regions; found.setMetaText('sick') }"
        editor.page.evaluate(note)
        (noted,) = {each["id"] for each in editor.regions() if each.get("meta")}
        first = set(objects_in(editor.regions())) - set(objects_in(drawn))
        editor.press("f")
        assert first & set(objects_in(editor.regions())) == {noted}


def test_a_marked_area_bounds_f_and_is_submitted_and_exported(stream, field, up, tmp_path):
    area = Window(40, 40, 260, 180)
    with stream.task(field) as editor:
        editor.press("a")
        editor.drag(area)
        editor.click(A_XY)
        editor.press("f")
        sample = submitted(editor, field)
        where = "--project", stream.project_id, "--workspace", up.workspace, "--out", tmp_path / "out"
        maskloop("export", "--format", "coco", *where)
    (part,) = read_dataset(tmp_path / "out").samples
    assert (part.size_hw, len(part.instances)) == (pytest.approx(area.size_hw, abs=3), 2)
    assert sample.partial
    assert sample.labelled_area.iou(Mask.filled(area)) > 0.95
    assert [each.mask.iou(true) > 0.85 for each, true in zip(sample.instances, (A, B), strict=True)] == [
        True
    ] * 2


def test_an_open_task_takes_newer_prelabels_as_its_starting_point(stream, field, up):
    def take(version, **regions):
        prediction = {"task": editor.task["id"], "model_version": version, "result": as_results(regions)}
        up.studio.request("POST", "/api/predictions/", json=prediction)
        editor.page.wait_for_function(
            "id => Htx.annotationStore.selected.regions[0]?.cleanId === id", arg=next(iter(regions))
        )

    def drafts():
        editor.page.wait_for_function("!Htx.annotationStore.selected.isDraftSaving")
        return up.studio.request("GET", f"/api/tasks/{editor.task['id']}/drafts")

    with stream.task(field) as editor:
        take("maskloop-round-0", old=("weed", A))
        expect(editor.page.locator(".maskloop-status")).to_contain_text("just finished")
        # The editor's autosave saves at once if its last change, even a cancelled one, is five seconds old.
        editor.page.evaluate("() => { const { now } = Date; Date.now = () => now() + 6000 }")
        with answering(editor, "setup", lambda data: data | {"model_version": "maskloop-round-9"}):
            take("maskloop-round-9", new=("weed", C))
            editor.page.evaluate("Htx.annotationStore.selected.saveDraftImmediately()")
            assert drafts() == []
            editor.click(B_XY)
        editor.page.evaluate("Htx.annotationStore.selected.saveDraftImmediately()")
        assert len(drafts()) == 1
        editor.press("Control+z", "Control+z")
        assert_holds(editor.regions(), new=("weed", C))
