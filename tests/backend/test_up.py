"""Starting, stopping and resuming `maskloop up`."""

import shutil
import socket
from pathlib import Path

import httpx
import psutil
import pytest

from maskloop.studio.templates import add_classes, label_config
from maskloop_core.formats import read_dataset
from maskloop_core.label_studio.config import parse_config
from tests.backend.payloads import centre, point
from tests.stack import annotate, descendants, eventually, maskloop, start_up
from tests.workspaces import copy_database

CONFIGS = Path(__file__).parents[2] / "label_studio_configs"


def test_servers_listen_on_loopback_and_strangers_cannot_sign_up(up):
    sockets = [each for process in descendants(up.process) for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    with httpx.Client(base_url=up.label_studio_url) as stranger:
        stranger.get("/user/signup/")
        form = {
            "email": "a@example.com",
            "password": "long enough",
            "csrfmiddlewaretoken": stranger.cookies["csrftoken"],
        }
        assert stranger.post("/user/signup/", data=form).status_code == 403
    assert up.backend.get("/health", auth=("a", "b")).status_code == 401
    assert up.studio.http.get("/heidi-tips").status_code == 404
    assert up.api_key not in " ".join(word for each in descendants(up.process) for word in each.cmdline())


def test_a_workspace_runs_once(up):
    assert "in use by another maskloop" in maskloop("up", "--workspace", up.workspace, check=False).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{images}"], "needs its classes"),
        (["{images}", "--labels", " , "], "No class is named"),
        (["{images}", "--labels", "$image"], "reads $ as a variable"),
        (["{empty}", "--labels", "a"], "holds no images"),
        (["{empty}/missing", "--labels", "a"], "does not exist"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(demo, tmp_path, arguments, cause):
    filled = [each.format(images=demo.samples[0].path.parent, empty=tmp_path) for each in arguments]
    assert cause in maskloop("up", *filled, "--workspace", tmp_path / "workspace", check=False).stderr
    assert not (tmp_path / "workspace").exists()


def test_shipped_configs_are_what_up_makes():
    for path in CONFIGS.glob("*.xml"):
        config = parse_config(path.read_text())
        assert path.read_text() == label_config(config.classes, config.output.shape)
    assert len(list(CONFIGS.glob("*.xml"))) == 3


def test_class_names_stay_text():
    names = ['<b a="1">&', "香蕉", "a'b\\1"]
    assert parse_config(add_classes(label_config(names[:1]), names)).classes == tuple(names)


def click_through_label_studio(up, task_id, sample):
    (backend,) = up.studio.request("GET", "/api/ml/", params={"project": up.project_id})
    context = {"result": point("p", centre(sample.instances[0]), sample.size_hw)}
    path = f"/api/ml/{backend['id']}/interactive-annotating"
    answer = up.studio.http.post(path, json={"task": task_id, "context": context})
    return answer.is_success and answer.json().get("data", {}).get("result")


def test_up_survives_kills_stops_cleanly_and_resumes_on_other_ports(up, demo, tmp_path):
    photos, workspace = tmp_path / "photos", tmp_path / "photos" / "workspace"
    copy_database(up, workspace)
    for sample in demo.samples[:3]:
        shutil.copy(sample.path, photos)
    no_rounds = {"MASKLOOP_BATCH": "100"}

    with start_up(workspace, photos, "--labels", "orange,lime", env=no_rounds) as first:
        ids = [task["id"] for task in first.studio.all_tasks(first.project_id, fields="id")]
        annotate(first.studio, ids[0], demo.samples[0])
        first.studio.request("DELETE", f"/api/tasks/{ids[2]}/")
        for server in psutil.Process(first.process.pid).children():
            server.kill()
        eventually(lambda: first.studio.http.get("/health").is_success)
        assert eventually(lambda: click_through_label_studio(first, ids[1], demo.samples[1]))
        processes = descendants(first.process)
    assert first.process.returncode == 0
    assert not [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]

    maskloop("export", "--workspace", workspace, "--format", "coco", "--out", tmp_path / "out")
    assert len(read_dataset(tmp_path / "out").samples[0].instances) == len(demo.samples[0].instances)

    shutil.copy(demo.samples[3].path, photos)
    with (
        socket.create_server(("127.0.0.1", httpx.URL(first.label_studio_url).port)),
        socket.create_server(("127.0.0.1", httpx.URL(first.backend_url).port)),
        start_up(workspace, "--labels", "lime,leaf", env=no_rounds) as second,
    ):
        assert (second.project_id, second.password) == (first.project_id, first.password)
        tasks = list(second.studio.all_tasks(second.project_id, fields="id,data"))
        assert [task["data"]["image"][-6:] for task in tasks] == ["01.jpg", "02.jpg", "04.jpg"]
        config = parse_config(second.studio.project(second.project_id)["label_config"])
        assert config.classes == ("orange", "lime", "leaf")
        assert click_through_label_studio(second, tasks[2]["id"], demo.samples[3])
        (webhook,) = second.studio.request("GET", "/api/webhooks/", params={"project": second.project_id})
        assert httpx.URL(webhook["url"]).port == httpx.URL(second.backend_url).port

        processes = descendants(second.process)
        second.process.kill()
        eventually(
            lambda: not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE], 30
        )
