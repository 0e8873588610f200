"""Labels, predictions, connecting and the doctor, against a real Label Studio."""

import httpx
import pytest

from maskloop.launch.reaching import connect_existing
from maskloop.loop import train
from maskloop.loop.round import Effort
from maskloop.service.context import Context
from maskloop.service.job import Job, JobKind
from maskloop.service.jobs import rounds
from maskloop.service.jobs.sync import sync
from maskloop.service.status.doctor import examine
from maskloop.settings import load_settings
from maskloop.studio.labels import training_set
from maskloop.studio.predictions import as_prediction, offered_count, outdated_task_ids, store_predictions
from maskloop.studio.tasks import Tasks
from maskloop.studio.templates import label_config
from maskloop.workspace import ProjectKey
from maskloop_core.label_studio.config import parse_config
from maskloop_core.progress import silent
from tests.backend.payloads import CONFIG, point
from tests.stack import annotate, eventually, maskloop, predictions_by_task

PARSED = parse_config(CONFIG)


def context_for(up, workspace, **options):
    options = {"label_studio_url": up.label_studio_url, "label_studio_api_key": up.api_key} | options
    return Context(load_settings(workspace=workspace, **options))


@pytest.fixture
def project(up):
    with up.project() as project_id:
        yield ProjectKey.of(up.studio.project(project_id))


def test_labels_follow_submits_edits_and_deletions_but_never_skips(up, project, demo, tmp_path):
    studio, sample = up.studio, demo.samples[0]
    source = context_for(up, tmp_path).access.project(project)
    kept, skipped, emptied, prompted, removed = up.upload(project.id, *[sample.path] * 5)
    edited = annotate(studio, kept, sample)
    annotate(studio, skipped, sample, was_cancelled=True)
    withdrawn = annotate(studio, emptied, sample)
    annotate(studio, prompted, sample, result=point("left", (1, 1), sample.size_hw))
    annotate(studio, removed, sample)
    # More tasks than the latest few, so that the changes below lie outside what a quick look lists.
    url = next(studio.tasks(project.id, [kept]))["data"]["image"]
    blank = [{"data": {"image": url}, "annotations": [{"result": []}]}] * 22
    broken = {"data": {"image": "/data/upload/missing.jpg"}, "annotations": [{"result": []}]}
    studio.request("POST", f"/api/projects/{project.id}/import", json=[*blank, broken])

    tasks = source.labels(PARSED)
    assert [task.id for task in tasks[:4]] == [kept, emptied, prompted, removed]
    assert [task.samples[0].partial for task in tasks[:4]] == [False, False, True, False]
    assert "missing.jpg" in tasks[-1].problem
    assert len(training_set(tasks, PARSED).samples) == 26

    studio.request("PATCH", f"/api/annotations/{edited['id']}/", json={"result": edited["result"][:2]})
    studio.request("DELETE", f"/api/annotations/{withdrawn['id']}/")
    studio.request("DELETE", f"/api/tasks/{removed}/")
    tasks = source.labels(PARSED)
    assert (len(tasks), tasks[1].id, len(tasks[0].samples[0].instances)) == (25, prompted, 1)


def test_the_loop_gets_a_tasks_group(up, project, demo, tmp_path):
    (task_id,) = up.upload(project.id, demo.samples[0].path)
    source = context_for(up, tmp_path).access.project(project)
    source.tasks.set_data(task_id, next(source.tasks.read([task_id]))["data"] | {"group": "row 7"})
    annotate(up.studio, task_id, demo.samples[0])
    assert [sample.group for sample in training_set(source.labels(PARSED), PARSED).samples] == ["row 7"]


def test_a_round_comes_after_each_batch_or_on_request(up, project, demo, tmp_path, monkeypatch):
    monkeypatch.setitem(train._BUDGETS, Effort.QUICK, train._Budget(0.002, 1, 0))
    ours = context_for(up, tmp_path, batch=2).project(project)
    ours.folder.path.mkdir(parents=True)
    waiting = up.upload(project.id, *[demo.samples[0].path] * 4)

    def due_after(submits):
        for _ in range(submits):
            annotate(up.studio, waiting.pop(), demo.samples[0])
        planned = sync(ours, Job(kind=JobKind.SYNC, project=project), silent)
        return [job for job in planned if job.kind is JobKind.QUICK_ROUND]

    def submit_during_the_round(phase, done, total):
        if (phase, done) == ("Training the detector", 0):
            asked_meanwhile.extend(due_after(1))

    assert not due_after(1)
    (first,), asked_meanwhile = due_after(1), []
    rounds.train(ours, first, submit_during_the_round)
    (second,) = asked_meanwhile
    rounds.train(ours, second, silent)
    assert [record.images for record in ours.registry.rounds()] == [2]

    assert not due_after(0)
    ours.folder.round_requested.touch()
    assert due_after(0)
    ours.folder.round_requested.unlink()
    assert due_after(1)


def test_a_new_round_rewrites_our_predictions_and_leaves_everybody_elses_work(up, project, demo):
    studio, sample = up.studio, demo.samples[0]
    tasks = Tasks(studio, project.id)
    ids = opened, drafted, submitted, shared = up.upload(project.id, *[sample.path] * 4)
    studio.request(
        "POST", "/api/predictions/", json={"task": shared, "result": [], "model_version": "theirs"}
    )
    old = as_prediction({None: (sample.size_hw, sample.instances)}, PARSED, "maskloop-round-1")
    store_predictions(tasks, dict.fromkeys(ids, old))
    (shown,) = predictions_by_task(studio, project.id, ids)[opened]
    studio.request("POST", f"/api/tasks/{drafted}/drafts", json={"result": []})
    annotate(studio, submitted, sample)

    assert outdated_task_ids(tasks, "maskloop-round-2", 10) == [opened, shared]
    store_predictions(tasks, dict.fromkeys(ids, as_prediction({}, PARSED, "maskloop-round-2")))
    stored = predictions_by_task(studio, project.id, ids)
    assert [sorted(each["model_version"] for each in stored[id]) for id in ids] == [
        ["maskloop-round-2"],
        ["maskloop-round-1"],
        ["maskloop-round-1"],
        ["maskloop-round-2", "theirs"],
    ]
    # The editor that still shows round 1 can submit, and its pre-labels are still counted.
    annotation = annotate(studio, opened, sample, result=shown["result"][:2], parent_prediction=shown["id"])
    assert offered_count(next(studio.tasks(project.id, [opened])), annotation) == len(sample.instances)


def test_connect_works_with_a_personal_access_token_and_lists_its_changes(up, project, tmp_path):
    env = up.env | {"LABEL_STUDIO_API_KEY": up.studio.request("POST", "/api/token/")["token"]}
    arguments = ["connect", "--project", project.id, "--backend-url", up.backend_url, "--workspace", tmp_path]
    changes = maskloop(*arguments, env=env).stdout
    assert "model: added" in changes
    assert "project expert_instruction: set to maskloop's" in changes
    assert "sampling" not in changes
    assert httpx.URL(up.backend_url).password not in changes + str(
        up.studio.request("GET", f"/api/projects/{project.id}/")
    )
    assert "nothing changed" in maskloop(*arguments).stdout


def test_the_informative_order_serves_the_first_ranked_task(up, project, demo, tmp_path):
    ids = up.upload(project.id, *[sample.path for sample in demo.samples[:3]])
    connect_existing(context_for(up, tmp_path).settings, project.id, up.backend_url, "informative")
    up.backend.post("/webhook", json={"action": "PROJECT_UPDATED", "project": up.studio.project(project.id)})
    eventually(lambda: all(predictions_by_task(up.studio, project.id, ids).values()))
    scores = {id: each[0]["score"] for id, each in predictions_by_task(up.studio, project.id, ids).items()}
    for expected in sorted(ids, key=scores.get):
        assert up.studio.request("GET", f"/api/projects/{project.id}/next/")["id"] == expected
        annotate(up.studio, expected, demo.samples[0], was_cancelled=True)


def test_the_doctor_names_each_mistake(up, project, demo, tmp_path):
    def problems(workspace=up.workspace, **options):
        findings = examine(context_for(up, workspace, **options), project.id)
        return {each.subject: each.problem for each in findings if each.problem}

    assert "FAIL" not in maskloop("doctor", "--workspace", up.workspace).stdout
    assert "rejected the token" in problems(label_studio_api_key="f" * 40)["Label Studio, token and project"]
    assert "maskloop worker" in problems(tmp_path)["Worker"]
    assert "maskloop connect" in problems()["Backend"]

    studio = up.studio
    connect_existing(context_for(up, tmp_path).settings, project.id, up.backend_url)
    studio.request("POST", f"/api/projects/{project.id}/import", json=[{"image": "/data/upload/missing.jpg"}])
    (backend,) = studio.request("GET", "/api/ml/", params={"project": project.id})
    url = httpx.URL(up.backend_url)
    credentials = {
        "auth_method": "BASIC_AUTH",
        "basic_auth_user": url.username,
        "basic_auth_pass": url.password,
    }
    off = {"project": project.id, "url": backend["url"], "is_interactive": False}
    studio.request("PATCH", f"/api/ml/{backend['id']}", json=off | credentials)
    (webhook,) = studio.request("GET", "/api/webhooks/", params={"project": project.id})
    studio.request("DELETE", f"/api/webhooks/{webhook['id']}/")
    dull = label_config(["a"]).replace('smart="true" smartOnly="true"', 'smart="false"')
    studio.request("PATCH", f"/api/projects/{project.id}/", json={"label_config": dull})
    assert problems().keys() == {"Labelling config", "Images", "Interactive mode", "Webhook"}

    assert len(connect_existing(context_for(up, tmp_path).settings, project.id, up.backend_url)[1]) == 2
    assert problems().keys() == {"Labelling config", "Images"}
