"""The editor add-on in a real browser: what each gesture leaves in the stored annotation."""

import random
from contextlib import contextmanager

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

from maskloop.studio.addon.links import label_url
from maskloop.studio.templates import label_config
from maskloop_core.geometry.pieces import grown
from tests.editor import GESTURE_REQUESTS, Editor, StockEditor, new_page
from tests.field import (
    A_XY,
    B_XY,
    C_XY,
    CLASSES,
    CONFIG,
    LEAF,
    LEAF_XY,
    MOST_OF_C,
    OTHER_LEAF,
    OTHER_LEAF_XY,
    REST_OF_C_XY,
    SOIL_XY,
    A,
    B,
    C,
    as_results,
    assert_holds,
    label_stream,
    objects_in,
)
from tests.rasters import disc, paint

ATTRIBUTE = (
    '<Choices name="health" toName="image" perRegion="true"><Choice value="sick"/></Choices>\n</View>\n'
)
RICH_CONFIG = (
    CONFIG.replace('zoom="true"', 'zoom="true" rotateControl="true"').removesuffix("</View>\n") + ATTRIBUTE
)


@contextmanager
def checked_stream(browser, up, config):
    """No script of the page may fail, and it may call no other host."""
    page, faults = new_page(browser), []
    page.on("pageerror", lambda error: "/maskloop/" in (error.stack or "") and faults.append(error.stack))
    page.on(
        "request",
        lambda sent: (
            sent.url.startswith("http") and "//127.0.0.1:" not in sent.url and faults.append(sent.url)
        ),
    )
    with label_stream(Editor(page, up), config) as stream:
        yield stream
    assert not faults


@pytest.fixture(scope="module")
def polygons(browser, up):
    with checked_stream(browser, up, RICH_CONFIG) as stream:
        yield stream


@pytest.fixture(scope="module")
def bitmasks(browser, up):
    with checked_stream(browser, up, label_config(CLASSES, "bitmask")) as stream:
        yield stream


@pytest.fixture(params=["polygons", "bitmasks"])
def stream(request):
    return request.getfixturevalue(request.param)


def test_label_url_logs_in_only_while_fresh_and_unaltered(up):
    def lands_on(url):
        with httpx.Client(follow_redirects=True) as client:
            return client.get(url).url.path

    fresh = label_url(up.label_studio_url, up.api_key, up.project_id)
    assert up.label_url.startswith(fresh.rsplit("/", 2)[0])
    assert lands_on(fresh).startswith(f"/projects/{up.project_id}/data")
    expired = label_url(up.label_studio_url, up.api_key, up.project_id, lifetime_s=-1)
    prolonged = "/".join([*fresh.split("/")[:-1], expired.split("/")[-1]])
    for url in (expired, prolonged, label_url(up.label_studio_url, "another key", up.project_id)):
        assert lands_on(url) == "/user/login/"


def test_hover_previews_and_clicks_and_boxes_make_regions_at_once(stream, field):
    with stream.task(field) as editor:
        expect(editor.page.locator(".maskloop-legend")).to_contain_text("Shift+click")
        editor.point_at(A_XY)
        preview = editor.page.locator(".maskloop-overlay .preview path").bounding_box()
        assert (preview["x"], preview["y"]) == pytest.approx(editor.on_screen(A.box_xyxy[:2]), abs=6)
        assert editor.regions() == []

        editor.click(A_XY)
        editor.click(B_XY)
        editor.press("2", "r")
        editor.drag(C.box_xyxy)
        editor.click((LEAF_XY[0], LEAF_XY[1] + 10))
        assert_holds(editor.submit(), ("crop", A), ("crop", B), ("weed", C), ("weed", LEAF))


def test_parts_are_added_and_removed_in_place(stream, field):
    with stream.task(field, short=("weed", MOST_OF_C), double=("weed", A | B)) as editor:
        editor.click(REST_OF_C_XY, "Shift")
        editor.click(B_XY, "Alt")
        editor.click(LEAF_XY)
        editor.click(OTHER_LEAF_XY, "Shift")
        editor.click(SOIL_XY, "Alt")
        stored = editor.submit()
    assert_holds(stored, ("crop", LEAF | OTHER_LEAF), short=("weed", C), double=("weed", A))
    assert {each["origin"] for each in stored if each["id"] == "short"} == {"prediction-changed"}


def test_regions_are_split_and_merged(stream, field):
    with stream.task(
        field, two=("weed", A | B), c=("crop", C), left=("weed", LEAF), right=("crop", OTHER_LEAF)
    ) as editor:
        editor.click(A_XY, "Control")
        editor.click(B_XY, "Control")
        editor.drag((488, 80, 488, 180), "Control")
        editor.click(LEAF_XY)
        editor.click(OTHER_LEAF_XY, "Shift")
        assert_holds(
            editor.submit(),
            ("weed", A),
            ("crop", C - MOST_OF_C),
            two=("weed", B),
            c=("crop", MOST_OF_C),
            left=("weed", LEAF | OTHER_LEAF),
        )


def test_tab_steps_through_the_readings_and_each_is_one_step_of_undo(polygons, field):
    with polygons.task(field) as editor:
        editor.click(LEAF_XY)
        seen = [objects_in(editor.regions())]
        while len(seen) == 1 or seen[-1] != seen[0]:
            editor.press("Tab")
            seen.append(objects_in(editor.regions()))
            assert len(seen) <= 5
        assert len(seen) > 2
        assert all(each.keys() == seen[0].keys() for each in seen)
        editor.press("Control+z")
        assert objects_in(editor.submit()) == seen[-2]


def test_keys_over_a_region_leave_the_current_class_alone(stream, field):
    with stream.task(field, a=("weed", A), b=("weed", B), c=("crop", C)) as editor:
        before = objects_in(editor.regions())
        editor.choose_class("weed")
        editor.press("1", over=A_XY)
        editor.press("Delete", over=B_XY)
        editor.press("Backspace", over=SOIL_XY)
        editor.click(C_XY)  # selects a region of the other class
        editor.click(LEAF_XY)
        editor.press("Control+z")
        editor.click(OTHER_LEAF_XY)
        assert editor.lit_class() == "weed"
        stored = editor.submit()
    assert_holds(stored, ("weed", OTHER_LEAF), a=("crop", A), c=("crop", C))
    assert objects_in(stored)["a"][1] == before["a"][1]


def test_the_class_and_the_work_outlast_a_reload_and_the_class_the_image(polygons, field):
    with polygons.task(field) as editor:
        editor.press("2")
        editor.drag(A.box_xyxy)
        editor.reload()
        editor.drag(B.box_xyxy)
        editor.press("Delete", over=A_XY)
        editor.click(SOIL_XY, "Alt")
        (following,) = editor.up.upload(polygons.project_id, field)
        assert_holds(editor.submit(), ("weed", B))
        editor.click(C_XY)
        assert editor.task["id"] == following
        assert_holds(editor.submit(), ("weed", C))
        editor.up.studio.request("DELETE", f"/api/tasks/{following}/")


def test_leaving_before_the_draft_is_saved_asks_first_and_saves_it(polygons, field):
    with polygons.task(field) as editor:
        editor.drag(A.box_xyxy)
        with editor.page.expect_event("dialog") as asked:
            editor.page.evaluate("setTimeout(() => location.reload())")
        assert asked.value.type == "beforeunload"
        with editor.page.expect_response(lambda response: "/drafts" in response.url):
            asked.value.dismiss()
        editor.loading_task(editor.page.reload)
        assert len(objects_in(editor.submit())) == 1


def test_a_box_or_a_click_beside_a_region_leaves_it_as_it_is(stream, field):
    with stream.task(field, a=("crop", A)) as editor:
        editor.click(A_XY)  # selected, a polygon could be dragged
        editor.drag((128, 90, 232, 140))
        editor.press("Control+z")
        editor.drag((270, 310, 325, 366))
        editor.click(OTHER_LEAF_XY)
        editor.click((OTHER_LEAF_XY[0], 380))  # where the stock editor hides its Accept and Reject
        assert len(objects_in(editor.regions())) == 4
        editor.press("Control+z")
        editor.drag(grown(A, 4).box_xyxy)
        assert_holds(editor.submit(), ("crop", LEAF), ("crop", OTHER_LEAF), a=("crop", A))


def test_a_corrected_region_keeps_its_attributes_and_relations(polygons, field):
    regions = as_results({"c": ("crop", MOST_OF_C), "left": ("weed", LEAF), "right": ("weed", OTHER_LEAF)})
    shape = regions[0]
    shape["meta"] = {"text": ["by the gate"]}
    health = shape | {
        "from_name": "health",
        "type": "choices",
        "value": shape["value"] | {"choices": ["sick"]},
    }
    relation = {"type": "relation", "from_id": "c", "to_id": "right", "direction": "bi"}
    with polygons.task(field, [*regions, health, relation]) as editor:
        editor.click(REST_OF_C_XY, "Shift")
        editor.press("2", over=C_XY)
        editor.click(LEAF_XY)
        editor.click(OTHER_LEAF_XY, "Shift")
        editor.press("Control+z", "Control+z", "Control+Shift+z", "Control+Shift+z")
        stored = {(each.get("id"), each["type"]): each for each in editor.submit()}
    assert_holds(list(stored.values()), c=("weed", C), left=("weed", LEAF | OTHER_LEAF))
    assert stored["c", "choices"]["value"]["choices"] == ["sick"]
    assert stored["c", "polygon"]["meta"] == shape["meta"]
    assert stored[None, "relation"] == relation | {"to_id": "left"}


def test_gestures_follow_zoom_pan_and_rotation(polygons, field):
    with polygons.task(field) as editor:
        editor.page.get_by_label("rotate-right").click()
        editor.click(A_XY)
        editor.page.get_by_label("zoom-in").click()
        before = editor.on_screen(LEAF_XY)
        with editor.holding("Shift"):
            editor.stroke((320, 240, 340, 260))
        assert editor.on_screen(LEAF_XY) != before
        editor.drag(LEAF.box_xyxy)
        assert_holds(editor.submit(), ("crop", A), ("crop", LEAF))


def test_vertices_and_hand_tools_still_work(polygons, field):
    square = as_results({"square": ("weed", A)})
    for result in square:
        result["value"] = result["value"] | {"points": [[10, 50], [30, 50], [30, 80], [10, 80]]}
    with polygons.task(field, square) as editor:
        editor.click((128, 310))
        editor.drag((64, 240, 32, 216))
        editor.click((192, 312))
        editor.press("Escape", "p")
        for xy in (500, 300), (600, 300), (600, 400), (500, 300):
            editor.point_at(xy, steps=2)
            editor.page.mouse.click(*editor.on_screen(xy))
        editor.page.keyboard.press("Escape")  # at once, before the editor has finished closing the polygon
        editor.press("2", over=(580, 320))
        editor.click(C_XY)
        stored = editor.submit()
    points = next(each["value"]["points"] for each in stored if each["id"] == "square")
    assert (len(points), points[0]) == (5, pytest.approx([5, 45], abs=0.5))
    assert sorted(label for label, _ in objects_in(stored).values()) == ["crop", "weed", "weed"]


def test_submit_waits_for_a_slow_answer_and_stops_at_a_failed_one(polygons, field):
    with polygons.task(field) as editor:
        page, held = editor.page, []
        submit, status = page.get_by_test_id("bottombar-submit-button"), page.locator(".maskloop-status")

        def click_and_submit(xy):
            page.route(GESTURE_REQUESTS, lambda route: held.append(route))
            page.mouse.click(*editor.on_screen(xy))
            expect(status).to_contain_class("waiting")
            submit.click()
            page.wait_for_function("Htx.isSubmitting")

        def release(answer):
            while held:
                answer(held.pop())
            page.unroute(GESTURE_REQUESTS)

        click_and_submit(A_XY)
        release(lambda route: route.fulfill(json={"errors": ["Connection refused"]}))
        expect(status).to_contain_text("not submitted")
        page.wait_for_function("!Htx.isSubmitting")
        task_id = editor.task["id"]
        click_and_submit(B_XY)
        editor.loading_task(lambda: release(lambda route: route.continue_()))
        assert_holds(editor.stored(task_id), ("crop", B))


def test_a_prompt_from_a_draft_without_the_add_on_is_not_stored(polygons, field):
    value = {"x": 10, "y": 10, "width": 20, "height": 20, "rotation": 0}
    leftover = {"id": "old", "from_name": "box", "to_name": "image", "type": "rectangle", "value": value}
    with polygons.task(field, [leftover], c=("crop", C)) as editor:
        assert_holds(editor.submit(), c=("crop", C))


def test_random_gestures_reloads_and_undos_store_what_the_screen_showed(stream, field):
    rng, spots = random.Random(13), [A_XY, B_XY, C_XY, REST_OF_C_XY, LEAF_XY, OTHER_LEAF_XY]
    with stream.task(field, two=("weed", A | B), c=("crop", MOST_OF_C)) as editor:
        history, place = [objects_in(editor.regions())], 0
        for turn in range(32):
            x, y = xy = rng.choice(spots)
            action = (
                "reload"
                if turn == 20
                else rng.choice(["click"] * 4 + ["drag", "key", "key", "undo", "undo", "redo"])
            )
            if action == "click":
                editor.click(xy, *rng.choice([(), (), ("Shift",), ("Alt",), ("Control",)]))
            elif action == "drag":
                editor.drag((x - 45, y - 45, x + 45, y + 45), *rng.choice([(), ("Control",)]))
            elif action == "key":
                editor.press(rng.choice(["1", "2", "Delete", "Tab"]), over=xy)
            elif action == "reload":
                editor.reload()
                history, place = [history[place]], 0
            else:
                editor.press("Control+z" if action == "undo" else "Control+Shift+z")
                place = max(place - 1, 0) if action == "undo" else min(place + 1, len(history) - 1)
            shown = objects_in(editor.regions())
            if action in ("click", "drag", "key") and shown != history[place]:
                history, place = [*history[: place + 1], shown], place + 1
            assert shown == history[place], (turn, action)
            assert editor.drawn_ids() == set(shown)
        assert objects_in(editor.submit()) == history[place]


@pytest.mark.slow
def test_a_twenty_megapixel_frame_with_500_regions(polygons, tmp_path):
    size_hw = (3648, 5472)
    plants = [disc(150 + 210 * column, 150 + 160 * row, 40) for row in range(21) for column in range(24)]
    Image.fromarray(paint(size_hw, plants)).save(tmp_path / "frame.jpg")
    regions = {f"p{number}": ("crop", plant.mask) for number, plant in enumerate(plants[4:], 4)}
    with polygons.task(tmp_path / "frame.jpg", as_results(regions, size_hw=size_hw)) as editor:
        editor.click((150, 150))
        editor.press("Delete", over=(990, 150))
        editor.press("2", over=(1200, 150))
        stored = editor.submit()
    del regions["p4"]
    assert_holds(
        stored, ("crop", plants[0].mask), size_hw=size_hw, **regions | {"p5": ("weed", plants[5].mask)}
    )


def test_the_add_on_steps_aside_in_an_unknown_release(browser, up, field):
    editor = Editor(new_page(browser), up)
    editor.ready = StockEditor.ready

    def as_later_release(route):
        page = route.fetch()
        route.fulfill(response=page, body=page.text().replace('"release": "1.23.', '"release": "1.99.'))

    editor.page.route("**/data?*labeling=1*", as_later_release)
    with label_stream(editor) as stream, stream.task(field):
        editor.loading_task(editor.page.reload)  # a redirect is not routed
        expect(editor.page.locator(".maskloop-legend")).to_contain_text("does not know Label Studio 1.99")
        expect(editor.page.get_by_text("Auto-Annotation", exact=True)).to_be_visible()
        assert not editor.page.evaluate("maskloop.isReady")
