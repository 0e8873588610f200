"""A Label Studio that does not load the add-on: its own smart tools, the bookmark, and repaired configs."""

import html
import re

import pytest

from maskloop.studio.connect import repair_config
from tests.editor import Editor, StockEditor, new_page
from tests.field import (
    A_XY,
    B_XY,
    C_XY,
    LEAF,
    LEAF_XY,
    MOST_OF_C,
    REST_OF_C_XY,
    SOIL_XY,
    A,
    B,
    C,
    assert_holds,
    label_stream,
)

CLASS_TAGS = '<Label value="crop"/><Label value="weed"/>'
POLYGON_TEMPLATE = f"""<View><Header value="Select label and click the image to start"/>
  <Image name="image" value="$image" zoom="true"/>
  <PolygonLabels name="label" toName="image" strokeWidth="3" pointSize="small">{CLASS_TAGS}</PolygonLabels>
</View>"""
SAM2_BACKEND_CONFIG = f"""<View><Image name="image" value="$image"/>
  <BrushLabels name="tag" toName="image">{CLASS_TAGS}</BrushLabels>
  <KeyPointLabels name="tag2" toName="image" smart="true">{CLASS_TAGS}</KeyPointLabels>
  <RectangleLabels name="tag3" toName="image" smart="true">{CLASS_TAGS}</RectangleLabels></View>"""


def stock_editor(browser, up):
    page = new_page(browser)
    page.add_init_script("localStorage.setItem('autoAnnotation', 'true')")
    return StockEditor(page, up)


@pytest.fixture(scope="module")
def stream(browser, up):
    with label_stream(stock_editor(browser, up)) as stream:
        yield stream


def test_a_prompt_on_a_region_replaces_it(stream, field):
    with stream.task(field, short=("weed", MOST_OF_C), two=("weed", A | B)) as editor:
        editor.choose_class("weed")
        editor.press("k")
        editor.click(C_XY, "Control")
        editor.click(REST_OF_C_XY, "Control")
        editor.accept()
        editor.click(B_XY, "Control", "Alt")
        editor.accept()
        assert_holds(editor.submit(), short=("weed", C), two=("weed", A))


def test_two_clicks_under_one_region_give_two_objects(stream, field):
    with stream.task(field, two=("crop", A | B)) as editor:
        editor.choose_class("crop")
        editor.press("k")
        editor.click(A_XY, "Control")
        editor.click(B_XY, "Control")
        editor.accept()
        assert_holds(editor.submit(), ("crop", B), two=("crop", A))


def test_a_change_of_tool_keeps_what_is_pending_and_a_rejected_mask_stays_away(stream, field):
    with stream.task(field) as editor:
        editor.choose_class("weed")
        editor.press("r")
        editor.drag(LEAF.box_xyxy)
        editor.reject()
        editor.press("k")
        editor.click(SOIL_XY, "Alt")
        assert editor.page.evaluate("Htx.annotationStore.selected.suggestions.size") == 0
        editor.save_draft()
        editor.click(A_XY)
        editor.click(B_XY)
        editor.press("r")
        editor.drag(C.box_xyxy)
        editor.accept()
        assert_holds(editor.submit(), ("weed", A), ("weed", B), ("weed", C))


def test_a_prompt_without_a_class_gives_a_region_without_one(stream, field):
    with stream.task(field) as editor:
        editor.press("k")
        editor.click(A_XY)
        editor.accept()
        assert_holds(editor.submit(), (None, A))


def test_the_polygon_template_works_once_repaired_and_keeps_its_regions(browser, up, field):
    with (
        label_stream(stock_editor(browser, up), POLYGON_TEMPLATE) as stream,
        stream.task(field, old=("crop", A)) as editor,
    ):
        repair_config(up.studio, stream.project_id)
        editor.loading_task(editor.page.reload)
        editor.page.get_by_text("weed", exact=True).locator("visible=true").click()
        editor.press("k")
        editor.click(C_XY)
        editor.accept()
        assert_holds(editor.submit(), ("weed", C), old=("crop", A))


def test_the_config_of_the_sam2_backend_works_as_it_is_and_with_the_bookmark(browser, up, field):
    (link,) = re.findall('href="javascript:(.*?)"', up.backend.get("/addon").text)
    assert len(link) < 60_000  # Firefox keeps no longer bookmark
    with label_stream(stock_editor(browser, up), SAM2_BACKEND_CONFIG) as stream, stream.task(field) as editor:
        page = editor.page
        page.locator(".lsf-labels").nth(1).get_by_text("weed").click()
        page.locator(".lsf-tool_smart").first.hover()
        page.locator(".lsf-toolbar__smart").get_by_label("key-point-tool").click()
        editor.click(A_XY)
        editor.accept()

        page.evaluate("url => { location.href = url }", f"javascript:{html.unescape(link)}")
        page.wait_for_function(Editor.ready)
        with_addon = Editor(page, up)
        with_addon.click(LEAF_XY)
        with_addon.press("1", over=A_XY)
        assert_holds(editor.submit(), ("crop", A), ("crop", LEAF))
