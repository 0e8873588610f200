"""The main job, in a real browser against `maskloop up`, doing only what the project's instructions say."""

import zipfile

import httpx

from maskloop.loop.history import serving_round
from maskloop.studio.images import file_name
from maskloop_core.label_studio.results import read_annotation
from tests.backend.payloads import centre
from tests.editor import Editor, browser_page
from tests.stack import eventually, maskloop


def shown_ious(editor, sample):
    """For each true object, the best IoU with a region of its class in the editor."""
    shown, _ = read_annotation(editor.regions(), sample.size_hw)
    return [
        max((each.mask.iou(true.mask) for each in shown if each.label == true.label), default=0)
        for true in sample.instances
    ]


def test_click_submit_and_a_later_task_opens_prelabelled(up, demo, tmp_path):
    samples, rounds = {sample.name: sample for sample in demo.samples}, up.folder(up.project_id).rounds
    hosts = set()
    with browser_page() as page:
        page.on(
            "request",
            lambda request: hosts.add(httpx.URL(request.url).host if "://" in request.url[:8] else ""),
        )
        editor = Editor(page, up)
        assert "Auto-Annotation" in editor.open_label_stream(up.project_id)
        editor.switch_on_auto_annotation()

        sample = samples[file_name(editor.task["data"]["image"])]
        editor.choose_class("orange")
        editor.press("k")
        for orange in sample.instances[::2]:
            editor.click(centre(orange))
        editor.accept()
        editor.press("2", "r")
        for lime in sample.instances[1::2]:
            editor.drag(lime.mask.box_xyxy)
        editor.accept()
        assert min(shown_ious(editor, sample)) > 0.9

        editor.submit()
        eventually(lambda: serving_round(rounds))
        editor.skip()  # this one opened before the round
        ious = shown_ious(editor, samples[file_name(editor.task["data"]["image"])])
        assert sum(iou > 0.8 for iou in ious) > len(ious) / 2
        editor.submit()

        editor.follow_link_in_instructions()
        page.get_by_text("Labelled images: 2").wait_for()
        assert "100%" in page.locator("section", has_text="accepted unchanged").inner_text()
        page.get_by_role("button", name="Export as COCO").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download COCO").click()
        download.value.save_as(tmp_path / "coco.zip")

    assert hosts <= {"127.0.0.1", ""}
    assert (
        sum(
            "/images/" in name and name.endswith(".jpg")
            for name in zipfile.ZipFile(tmp_path / "coco.zip").namelist()
        )
        == 2
    )
    assert "Labelled images: 2" in maskloop("status", "--workspace", up.workspace).stdout
    assert f'maskloop_labelled_images{{project="{up.project_id}"}} 2' in up.backend.get("/metrics").text
    eventually(lambda: serving_round(rounds).number == 2)
