"""The main job, in a real browser against `maskloop up`, doing only what the project's instructions say."""

import zipfile
from contextlib import closing

from maskloop.loop.registry import Registry
from maskloop.studio.images import file_name
from maskloop_core.label_studio.results import read_annotation
from tests.backend.payloads import centre
from tests.editor import Editor, new_page
from tests.stack import eventually, maskloop


def shown_ious(editor, sample):
    """For each true object, the best IoU with a region of its class in the editor."""
    shown, _ = read_annotation(editor.regions(), sample.size_hw)
    return [
        max((each.mask.iou(true.mask) for each in shown if each.label == true.label), default=0)
        for true in sample.instances
    ]


def test_click_submit_and_a_later_task_opens_prelabelled(browser, up, demo, tmp_path):
    samples, rounds = {sample.name: sample for sample in demo.samples}, up.folder(up.project_id).rounds
    with closing(new_page(browser)) as page:
        editor = Editor(page, up)
        editor.open(up.project_id)
        sample = samples[file_name(editor.task["data"]["image"])]
        for orange in sample.instances[::2]:
            editor.click(centre(orange))
        editor.press("2")
        for lime in sample.instances[1::2]:
            editor.drag(lime.mask.box_xyxy)
        assert min(shown_ious(editor, sample)) > 0.9

        editor.submit()
        eventually(lambda: Registry(rounds).serving_round())
        editor.skip()  # this one opened before the round
        ious = shown_ious(editor, samples[file_name(editor.task["data"]["image"])])
        assert sum(iou > 0.8 for iou in ious) > len(ious) / 2
        editor.submit()

        editor.instructions().get_by_role("link", name="See progress").click()
        page.locator(f"#project-{up.project_id}-progress").get_by_text("2 of 12").wait_for()
        with page.expect_download() as download:
            page.locator(f"#project-{up.project_id}").get_by_role("button", name="Dataset as COCO").click()
        download.value.save_as(tmp_path / "coco.zip")

    assert (
        sum(
            "/images/" in name and name.endswith(".jpg")
            for name in zipfile.ZipFile(tmp_path / "coco.zip").namelist()
        )
        == 2
    )
    assert "Labelled images: 2" in maskloop("status", "--workspace", up.workspace).stdout
    assert f'maskloop_labelled_images{{project="{up.project_id}"}} 2' in up.backend.get("/metrics").text
    eventually(lambda: Registry(rounds).serving_round().number == 2)
