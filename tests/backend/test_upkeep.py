"""Classes, provenance, problems and several projects, against a real Label Studio. The tests run the jobs."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

import maskloop
from maskloop.launch.reaching import connect_existing
from maskloop.service.context import Context
from maskloop.service.job import Job, JobKind
from maskloop.service.prelabelling import prelabel
from maskloop.service.results.survey import Survey
from maskloop.service.status.report import read_status
from maskloop.service.status.summary import LabelSummary
from maskloop.service.worker import Worker
from maskloop.settings import load_settings
from maskloop.studio.access import StudioAccess
from maskloop.studio.predictions import as_prediction
from maskloop.studio.templates import label_config
from maskloop.workspace import Connection, ProjectKey, Workspace
from maskloop_core.dataset import Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import read_dataset, write_coco_file
from maskloop_core.label_studio.results import read_annotation
from tests.stack import annotate
from tests.workspaces import run


class Site:
    """A project, and a workspace of its own that is connected to it."""

    def __init__(self, up, project_id, folder):
        self.up, self.studio, self.id, self.out = up, up.studio, project_id, folder / "out"
        self.workspace = Workspace(folder / "workspace")
        url, api_key = up.label_studio_url, up.api_key
        self.workspace.remember(
            Connection(
                label_studio_url=url,
                api_key=api_key,
                project_id=project_id,
                backend_url=up.backend_url,
                own_studio=False,
            )
        )
        self.settings = load_settings(
            workspace=self.workspace.root, label_studio_url=url, label_studio_api_key=api_key
        )
        self.context, self.worker = Context(self.settings), Worker(self.settings)
        self.project = self.context.project(ProjectKey.of(up.studio.project(project_id)))
        self.project.folder.path.mkdir(parents=True)

    def do(self, kind, *task_ids):
        self.worker.run(Job(kind=kind, project=self.project.key, task_ids=task_ids))

    def command(self, *arguments):
        return run(*arguments, "--workspace", self.workspace.root)

    def export(self, *options):
        self.command("export", "--format", "coco", "--out", self.out, *options)
        return read_dataset(self.out)

    def problems(self):
        self.do(JobKind.SYNC)
        status = read_status(self.workspace, self.context.queue)
        return [each.message for each in (*status.problems, *status.projects[0].problems)]

    def task(self, task_id):
        return next(self.studio.tasks(self.id, [task_id]))

    def labels(self):
        tasks = self.project.studio.labels(self.project.studio.config())
        return {task.id: task.samples[0].instances for task in tasks}

    def prelabels(self, task_id, size_hw):
        prediction = prelabel(self.project, self.task(task_id), self.project.studio.config())
        return read_annotation(prediction["result"], size_hw)[0]

    def set_classes(self, *names):
        self.studio.request("PATCH", f"/api/projects/{self.id}/", json={"label_config": label_config(names)})

    def act(self, action):
        parameters = {"id": action, "project": self.id}
        self.studio.request(
            "POST",
            "/api/dm/actions/",
            params=parameters,
            json={"selectedItems": {"all": True, "excluded": []}},
        )


@pytest.fixture
def site(up, tmp_path):
    with up.project() as project_id:
        yield Site(up, project_id, tmp_path)


def classes_on(instances, truth):
    """Pair each true class with the classes that are found on its objects."""
    return {
        (true.label, each.label)
        for true in truth.instances
        for each in instances
        if each.mask.iou(true.mask) > 0.5
    }


def test_a_model_outlives_a_renaming_spares_imported_labels_and_ends_with_its_annotations(
    site, demo, tmp_path
):
    labelled, unseen, guessed = demo.samples[:3]
    first, second, third = site.up.upload(site.id, labelled.path, unseen.path, guessed.path)
    annotate(site.studio, first, labelled)
    assert site.export().classes == ("orange", "lime")

    site.set_classes("mandarin", "lime")  # in Label Studio's settings
    site.do(JobKind.QUICK_ROUND)
    (problem,) = site.problems()
    assert "`maskloop classes rename orange mandarin`" in problem
    assert classes_on(site.prelabels(second, unseen.size_hw), unseen) == {("lime", "lime")}
    assert site.export().classes == ("orange", "lime", "mandarin")

    assert f'project {site.id}, "test"' in site.command("classes", "rename", "orange", "mandarin")
    assert site.problems() == []
    assert classes_on(site.prelabels(second, unseen.size_hw), unseen) == {
        ("orange", "mandarin"),
        ("lime", "lime"),
    }
    assert [each.number for each in site.project.registry.rounds()] == [1]
    assert maskloop.load(site.workspace.root).classes == site.export().classes == ("mandarin", "lime")

    site.studio.request(
        "POST", "/api/predictions/", json={"task": second, "result": [], "model_version": "x"}
    )
    site.studio.request("PATCH", f"/api/projects/{site.id}/", json={"model_version": "x"})  # shows pre-labels
    site.do(JobKind.PREPARE, second, third)
    guess = replace(guessed.instances[1], label="orange", provenance=Provenance.MODEL, score=0.5)
    write_coco_file(replace(demo, samples=(replace(guessed, instances=(guess,)),)), tmp_path / "auto.json")
    site.command("import", tmp_path / "auto.json")
    stored = [read_annotation(each["result"], guessed.size_hw)[0] for each in site.task(third)["predictions"]]
    (exported,) = (
        each for each in site.export("--include-model-labels").samples if each.name == guessed.name
    )
    for instances in (*stored, site.prelabels(third, guessed.size_hw), exported.instances):
        assert (len(instances), classes_on(instances, guessed)) == (1, {("lime", "mandarin")})
    assert len(stored) == 2

    site.act("delete_tasks_annotations")
    site.do(JobKind.SYNC)
    assert site.project.registry.serving_round() is None
    for job in site.context.queue.waiting([JobKind.REFRESH], 10):
        site.do(JobKind.RETRIEVE, *job.task_ids)
    assert [each["result"] for each in site.task(second)["predictions"]] == [[], []]
    assert len(site.prelabels(third, guessed.size_hw)) == 1
    assert maskloop.load(site.project.registry.round_folder(1) / "retired-model").classes == (
        "mandarin",
        "lime",
    )


def test_merging_carries_labels_and_keeps_the_other_ids(site, demo):
    sample = demo.samples[0]
    site.set_classes("orange", "lime", "leaf")
    (task_id,) = site.up.upload(site.id, sample.path)
    saved = annotate(site.studio, task_id, sample)
    site.studio.request("POST", f"/api/tasks/{task_id}/drafts", json={"result": saved["result"]})
    site.export()
    with pytest.raises(MaskloopError, match="classes merge"):
        site.command("classes", "rename", "orange", "lime")
    with pytest.raises(MaskloopError, match="no class 'ornage'"):
        site.command("classes", "merge", "ornage", "--into", "lime")

    for _ in range(2):
        site.command("classes", "merge", "orange", "lime", "--into", "lime")
    assert site.project.studio.config().classes == ("lime", "leaf")
    assert "orange" not in str(site.task(task_id)["annotations"])
    (draft,) = site.studio.request("GET", f"/api/tasks/{task_id}/drafts")
    assert "orange" not in str(draft["result"])
    config = site.studio.project(site.id)["label_config"]
    site.studio.request("POST", f"/api/projects/{site.id}/validate/", json={"label_config": config})
    # An editor that was open all the while still submits the old name.
    site.studio.request("PATCH", f"/api/annotations/{saved['id']}/", json={"result": saved["result"]})
    exported = site.export()
    assert exported.classes == ("orange", "lime", "leaf")
    assert [each.label for each in exported.samples[0].instances] == ["lime"] * len(sample.instances)


def test_only_what_a_person_has_seen_counts_as_reviewed(site, demo):
    sample, config = demo.samples[0], site.project.studio.config()
    dragged, unseen = ids = site.up.upload(site.id, sample.path, demo.samples[1].path)
    offered = as_prediction({None: (sample.size_hw, sample.instances[:2])}, config, "maskloop-round-1")
    site.project.studio.store_predictions(dict.fromkeys(ids, offered))
    (opened,) = site.task(dragged)["predictions"]
    site.project.studio.store_predictions({dragged: as_prediction({}, config, "maskloop-round-2")})
    results = [each | {"origin": "prediction"} for each in opened["result"]]
    for result in results[:2]:
        result["value"]["points"][0][0] += 1
    annotate(site.studio, dragged, sample, result=results, parent_prediction=opened["id"], lead_time=3)
    site.act("predictions_to_annotations")

    assert {id: [each.provenance for each in instances] for id, instances in site.labels().items()} == {
        dragged: [Provenance.DRAWN, Provenance.APPROVED],
        unseen: [Provenance.MODEL] * 2,
    }
    assert [each.name for each in site.export().samples] == [sample.name]


def test_a_sync_sees_the_bulk_edits_that_leave_no_mark(site, demo):
    sample = demo.samples[0]
    (first,) = site.up.upload(site.id, sample.path)
    annotate(site.studio, first, sample)
    twin = {"data": site.task(first)["data"]}
    site.studio.request("POST", f"/api/projects/{site.id}/import", json=[twin])
    annotate(
        site.studio,
        max(task["id"] for task in site.studio.all_tasks(site.id)),
        replace(sample, instances=sample.instances[:1]),
    )
    assert len(site.labels()) == 2

    site.act("remove_duplicates")
    assert {id: [each.label for each in found] for id, found in site.labels().items()} == {first: ["orange"]}
    rename = {"project": site.id, "old_label": ["orange"], "new_label": ["lime"]}
    site.studio.request("POST", "/api/labels/bulk", json=rename)
    assert [each.label for each in site.labels()[first]] == ["lime"]


def test_labels_drawn_on_other_proportions_are_refused(site, demo):
    sample = demo.samples[0]
    annotate(
        site.studio, *site.up.upload(site.id, sample.path), replace(sample, size_hw=sample.size_hw[::-1])
    )
    (problem,) = site.problems()
    assert "labelled at 600x800 pixels and now has 800x600" in problem


def test_problems_are_listed_together_and_go_as_they_are_solved(site, demo, tmp_path, monkeypatch):
    jpeg = demo.samples[0].path.read_bytes()
    for name in ("cut.jpg", "torn.jpg"):
        (tmp_path / name).write_bytes(jpeg[: len(jpeg) // 2] + name.encode())
    cut, torn = site.up.upload(site.id, tmp_path / "cut.jpg", tmp_path / "torn.jpg")
    site.do(JobKind.REFRESH, cut, torn)
    wrong_token = site.settings.model_copy(
        update={"label_studio_api_key": type(site.settings.label_studio_api_key)("f" * 40)}
    )
    Worker(wrong_token).run(Job(kind=JobKind.SYNC, project=site.project.key))
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        text = site.command("status")
    for part in (
        "is full",
        "rejected the token",
        f"task {cut} failed: its file",
        f"task {torn}",
        "delete the task",
    ):
        assert part in text

    assert len(site.problems()) == 2
    site.studio.request("DELETE", f"/api/tasks/{cut}/")
    (problem,) = site.problems()
    assert f"task {torn}" in problem
    for download in site.workspace.downloads.iterdir():
        download.write_bytes(jpeg)
    assert site.problems() == []


def test_damaged_records_stop_no_sync_and_a_damaged_survey_is_named(site):
    folder = site.project.folder
    for path in (survey := Survey.path(folder), folder.trained, LabelSummary.path(folder)):
        path.write_text('{"version": 1, "cla')
    (problem,) = site.problems()
    assert f"corrected totals (1): {survey} is damaged" in problem
    assert site.problems() == [problem]
    survey.unlink()
    assert site.problems() == []


def test_a_second_project_needs_no_password_and_ends_all_guessing(site, demo):
    annotate(site.studio, *site.up.upload(site.id, demo.samples[0].path), demo.samples[0])
    assert f'project {site.id}, "test"' in site.command("export", "--format", "coco", "--out", site.out)
    with site.up.project() as other:
        connect_existing(site.settings, other, None)
        (backend,) = site.studio.request("GET", "/api/ml/", params={"project": other})
        assert backend["readable_state"] == "Connected"
        assert site.workspace.connection().backend_url == site.up.backend_url
        for arguments in (
            ["export", "--format", "coco", "--out", site.out],
            ["import", demo.samples[1].path],
        ):
            with pytest.raises(
                MaskloopError, match=rf"Pass --project, as one of: {site.id} \(test\), {other} "
            ):
                site.command(*arguments)
    assert StudioAccess(site.settings).chosen_project(None).key == site.project.key
