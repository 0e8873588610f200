"""The project page in a real browser, with its figures held against Label Studio's database."""

import io
import json
import re
import sqlite3
import zipfile
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import maskloop
from maskloop.studio.predictions import as_prediction
from maskloop.studio.templates import label_config
from maskloop_core.label_studio.config import parse_config
from tests.editor import new_page
from tests.rasters import read_table
from tests.stack import annotate, eventually
from tests.workspaces import run

TITLE = "<b>Belt</b> 传送带"


class Project:
    """Twelve images: one labelled, one corrected from pre-labels, one skipped and one partly labelled."""

    def __init__(self, up, id, page, demo):
        self.up, self.id, self.page = up, id, page
        self.samples = dict(zip(up.upload(id, *(s.path for s in demo.samples)), demo.samples, strict=True))
        self.drawn, self.corrected, self.skipped, self.partly, *_ = self.samples
        up.studio.request("PATCH", f"/api/projects/{id}/", json={"title": TITLE})
        self.submit(self.drawn)
        self.submit(self.skipped, was_cancelled=True)
        sample, config = self.samples[self.corrected], parse_config(label_config(demo.classes))
        twice = (*sample.instances, replace(sample.instances[0], label="lime"))
        offered = as_prediction({None: (sample.size_hw, twice)}, config, "")["result"]
        self._post(self.corrected, [each for each in offered if each["id"] != offered[-1]["id"]])
        choice = {"from_name": config.completeness_name, "to_name": "image", "type": "choices"}
        self._post(self.partly, [choice | {"value": {"choices": ["partly labelled"]}}])

    def submit(self, task, **fields):
        return annotate(self.up.studio, task, self.samples[task], **fields)

    def section(self, name):
        return self.page.locator(f"#project-{self.id}-{name}")

    def table(self, name):
        rows = self.section(name).locator("tr:has(td)")
        return {label: cells for label, *cells in (row.locator("td").all_inner_texts() for row in rows.all())}

    def download(self, text):
        with self.page.expect_download() as download:
            self.section("downloads").get_by_role("button", name=text).click()
        return zipfile.ZipFile(io.BytesIO(download.value.path().read_bytes()))

    def stored(self):
        """Return the number of tasks, of submitted ones and of skipped ones, and the objects by class."""
        with closing(sqlite3.connect(self.up.workspace / "studio" / "label_studio.sqlite3")) as database:
            ((tasks,),) = database.execute("select count(*) from task where project_id = ?", (self.id,))
            query = "select was_cancelled, result from task_completion where project_id = ?"
            annotations = database.execute(query, (self.id,)).fetchall()
        submitted = [json.loads(result) for skipped, result in annotations if not skipped]
        values = (each["value"] for results in submitted for each in results)
        objects = Counter(label for value in values for label in value.get("labels", ()))
        return tasks, len(submitted), len(annotations) - len(submitted), objects

    def _post(self, task, results):
        self.up.studio.request(
            "POST", f"/api/tasks/{task}/annotations/", json={"result": results, "lead_time": 1}
        )


@pytest.fixture(scope="module")
def project(up, browser, demo):
    with up.project(connected=True) as id, closing(new_page(browser)) as page:
        errors = []
        page.on("pageerror", errors.append)
        project = Project(up, id, page, demo)
        page.goto(up.backend_url)
        expect(project.section("progress")).to_contain_text("1 of them only partly")
        yield project
        assert not errors


def test_progress_and_corrections_are_those_of_the_database(project):
    tasks, submitted, skipped, objects = project.stored()
    expect(project.section("progress")).to_contain_text(f"{submitted} of {tasks} images")
    expect(project.section("progress")).to_contain_text(f"{skipped} skipped")
    assert project.table("progress") == {label: [str(count)] for label, count in objects.items()}
    first, second = (len(project.samples[task].instances) for task in (project.drawn, project.corrected))
    assert project.section("prelabels").locator("svg title").all_text_contents()[:2] == [
        f"Image 1: {first} corrections, {first} objects",
        f"Image 2: 1 corrections, {second} objects",
    ]
    expect(project.section("downloads")).to_contain_text("learned as background: 1")
    expect(project.page.get_by_role("heading", name=TITLE)).to_be_visible()


def test_a_refresh_keeps_the_focus_and_what_was_typed(project):
    findings = project.section("findings")
    findings.get_by_text("Plots and options").click()
    (area := findings.get_by_label("Minimum area")).fill("2 acres")
    area.press("Enter")
    expect(findings.get_by_role("alert")).to_contain_text("'2 acres' is no area")

    models = project.up.studio.request("GET", "/api/ml/", params={"project": project.id})

    def start_training_in_vain():
        project.up.studio.request("POST", f"/api/ml/{models[0]['id']}/train")
        return "Start Training had nothing new" in project.section("now").inner_text()

    eventually(start_training_in_vain, interval_s=3)
    expect(area).to_be_focused()
    expect(area).to_have_value("2 acres")
    area.clear()
    junk = {"name": "plots.geojson", "mimeType": "text/plain", "buffer": b"not a map"}
    findings.locator("input[type=file]").set_input_files(junk)
    expect(findings.get_by_role("alert")).to_contain_text("plots.geojson")


def test_one_button_labels_everything_as_the_command_does(project, tmp_path):
    project.section("findings").get_by_role("button", name="Label everything").click()
    expect(project.section("files")).to_contain_text("measurements.csv")
    project.download("Results").extractall(tmp_path)
    run("predict", project.up.workspace, "--project", project.id, "--out", tmp_path / "command")

    rows = read_table(tmp_path / "results" / "measurements.csv")
    assert rows == read_table(tmp_path / "command" / "measurements.csv")
    assert len(list((tmp_path / "results" / "overlays").iterdir())) == len(project.samples)
    found, (*_, reviewed) = Counter(row["class"] for row in rows), project.stored()
    assert found.total() > 0.8 * sum(len(sample.instances) for sample in project.samples.values())
    assert {label: cells[:2] for label, cells in project.table("totals").items()} == {
        label: [str(count), str(reviewed[label])] for label, count in found.items()
    }

    doubt = project.section("doubtful-objects").get_by_role("link").first
    image = rows[int(re.search(r"(\d+), score", doubt.inner_text())[1]) - 1]["image"]
    task = next(id for id, sample in project.samples.items() if sample.name == image)
    expect(doubt).to_have_attribute(
        "href", f"{project.up.label_studio_url}/projects/{project.id}/data?task={task}"
    )
    doubt.scroll_into_view_if_needed()
    expect(doubt.locator("img")).to_have_js_property("naturalWidth", 200)
    files = f"/results/{project.up.folder(project.id).key}/files"
    assert project.up.backend.get(f"{files}/%2e%2e/labels.json").status_code == 404

    project.page.set_viewport_size({"width": 360, "height": 740})
    assert project.page.evaluate("document.documentElement.scrollWidth") <= 360


def test_downloads_take_one_click_and_are_never_stale(project, tmp_path):
    def images(archive):
        return sum("/images/" in name and name.endswith(".jpg") for name in archive.namelist())

    project.download("Trained model").extractall(tmp_path)
    assert maskloop.load(tmp_path / "model").classes == ("orange", "lime")

    before, extra = images(project.download("Dataset as COCO")), project.submit(list(project.samples)[-1])
    assert images(project.download("Dataset as COCO")) == before + 1
    project.up.studio.request("DELETE", f"/api/annotations/{extra['id']}/")
    route = f"/exports/{project.up.folder(project.id).key}/coco"
    eventually(lambda: project.up.backend.get(route).status_code == 404)
    assert images(project.download("Dataset as COCO")) == before


def test_checking_the_drawn_images_gives_the_true_totals(up, browser, demo):
    with up.project(connected=True) as id, closing(new_page(browser)) as page:
        samples = dict(zip(up.upload(id, *(s.path for s in demo.samples[:4])), demo.samples, strict=False))
        trained_on = min(samples)
        annotate(up.studio, trained_on, samples[trained_on])
        page.goto(up.backend_url)
        survey = page.locator(f"#project-{id}-survey")
        survey.get_by_role("button", name="Draw images to check").click()
        expect(survey).to_contain_text("not known yet: 0 of the 3")

        drawn = [int(text.split()[1]) for text in survey.get_by_role("link", name="task").all_inner_texts()]
        assert sorted(drawn) == sorted(samples.keys() - {trained_on})
        for task in drawn:
            annotate(up.studio, task, samples[task])
        true = Counter(each.label for sample in samples.values() for each in sample.instances)
        for label, count in true.items():
            expect(survey.get_by_role("row", name=label)).to_contain_text(f"{count} ({count} to {count})")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_small_model_trains_through_a_reload_and_is_kept_until_the_labels_change(
    up, browser, demo, tmp_path
):
    with up.project(connected=True) as id, closing(new_page(browser)) as page:
        first, second = demo.samples[:2]
        annotate(up.studio, *up.upload(id, first.path), first)
        page.goto(up.backend_url)
        section = page.locator(f"#project-{id}-segmenter")

        def download(text):
            with page.expect_download() as download:
                section.get_by_text(text).click()
            return zipfile.ZipFile(download.value.path())

        section.get_by_role("button", name="Train a small model").click()
        expect(section).to_contain_text("Small model: Training")
        page.reload()
        expect(section.get_by_role("button")).to_be_disabled()
        expect(section).to_contain_text("ms an image", timeout=1_500_000)
        (trained := download("Download the small model")).extractall(tmp_path)
        assert len(maskloop.load(tmp_path / "segmenter").predict(first.path)) >= len(first.instances) / 2
        assert (tmp_path / "segmenter" / "deploy" / "model.onnx").is_file()
        assert not [name for name in trained.namelist() if name.endswith(".jpg")]

        summary = "segmenter/summary.txt"
        assert download("Download the small model").read(summary) == trained.read(summary)
        annotate(up.studio, *up.upload(id, second.path), second)
        expect(section).to_contain_text("have changed since")
        assert download("Download it as it is").read(summary) == trained.read(summary)
