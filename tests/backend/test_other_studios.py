"""A real Label Studio as others run it: behind TLS, under a sub-path, and validating predictions."""

import os
import re
import socket
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest

from maskloop.launch import own_studio
from maskloop.settings import load_settings
from maskloop.studio.access import StudioAccess
from maskloop.studio.api import Studio, StudioError
from maskloop.studio.connect import connect
from maskloop.studio.images import ImageFetcher
from maskloop.studio.importing import import_dataset
from maskloop.studio.labels import label_problems, training_set
from maskloop.studio.predictions import as_prediction
from maskloop.studio.project_settings import read_settings
from maskloop.studio.storages import upload_images
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.errors import UnreadableImageError
from maskloop_core.notes import Notes
from tests.backend.payloads import CONFIG
from tests.proxies import proxy_to, self_signed
from tests.stack import annotate, upload
from tests.studio_client import StudioClient
from tests.workspaces import copy_database

PUBLIC_URL = "https://labels.example/studio"  # the name that browsers know; nothing here contacts it


@dataclass
class Elsewhere:
    url: str
    api_key: str
    certificate: Path


@pytest.fixture(scope="module")
def elsewhere(up, tmp_path_factory):
    folder, environment = tmp_path_factory.mktemp("elsewhere"), own_studio._environment
    certificate, tls = self_signed(folder, "labels.example")
    theirs = {"LABEL_STUDIO_HOST": PUBLIC_URL, "fflag_feat_utc_210_prediction_validation_15082025": "true"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(own_studio, "_environment", lambda *arguments: environment(*arguments) | theirs)
        with (
            own_studio.start_own_studio(Workspace(copy_database(up, folder / "studio"))) as own,
            proxy_to(own.account.studio_port, sub_path="/studio", tls=tls) as proxy,
        ):
            own.wait_until_ready()
            yield Elsewhere(f"https://127.0.0.1:{proxy.server_port}/studio", up.api_key, certificate)


@pytest.fixture
def studio(elsewhere, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(elsewhere.certificate))
    return StudioClient(elsewhere.url, elsewhere.api_key)


@pytest.fixture
def make_project(studio, elsewhere, tmp_path):
    def make(config=CONFIG, **fields):
        made = studio.request(
            "POST", "/api/projects/", json={"title": "theirs", "label_config": config} | fields
        )
        known = {"label_studio_url": elsewhere.url, "label_studio_api_key": elsewhere.api_key}
        settings = load_settings(workspace=tmp_path, allowed_image_hosts="127.0.0.1", **known)
        return StudioAccess(settings).chosen_project(made["id"])

    return make


def test_a_self_signed_certificate_is_named(elsewhere):
    with pytest.raises(StudioError, match=r"answers, but its certificate is not trusted.*SSL_CERT_FILE"):
        Studio(elsewhere.url, elsewhere.api_key).request("GET", "/api/projects/")


def test_uploads_are_read_in_every_form(studio, make_project, demo, tmp_path):
    project, sample = make_project(), demo.samples[0]
    (task,) = project.tasks.read(upload(studio, project.key.id, sample.path))
    url = task["data"]["image"]
    key = url.removeprefix("/studio/data/")  # all that a task holds if uploads lie in object storage
    assert key.startswith("upload/")
    for form in (url, key, f"{PUBLIC_URL}/data/{key}"):
        assert project.images.fetch(form, project.key, task["id"]).read_bytes() == sample.path.read_bytes()

    import_dataset(project, Workspace(tmp_path), replace(demo, samples=demo.samples[1:2]), notes=Notes())
    assert all(
        each["data"]["image"].startswith("/studio/data/") for each in project.tasks.find_all(fields="id,data")
    )
    assert len(project.labels(project.config())[0].samples[0].instances) == len(demo.samples[1].instances)


def test_prelabels_are_rewritten_where_predictions_are_validated(studio, make_project, demo):
    project, sample = make_project(), demo.samples[0]
    (task_id,) = upload(studio, project.key.id, sample.path)
    for count in (1, 0, 2):
        objects = {None: (sample.size_hw, sample.instances[:count])}
        project.store_predictions(
            {task_id: as_prediction(objects, project.config(), f"maskloop-round-{count}")}
        )
        (stored,) = next(project.tasks.read([task_id]))["predictions"]
        assert len(stored["result"]) == 2 * count
    with pytest.raises(StudioError, match="Error validating prediction"):
        studio.request("PATCH", f"/api/predictions/{stored['id']}/", json={"task": task_id, "result": [{}]})


def test_listing_tasks_never_calls_the_backend(studio, make_project, demo, file_server):
    project, backend = make_project(evaluate_predictions_automatically=True), file_server()
    backend.publish("health", b'{"status": "UP"}')
    backend.posted = b'{"model_version": "m", "results": []}'
    connect(studio, project.key.id, backend.url, None, status_url=backend.url)
    labelled, drafted, untouched = ids = upload(studio, project.key.id, *[demo.samples[0].path] * 3)
    annotate(studio, labelled, demo.samples[0])
    studio.request("POST", f"/api/tasks/{drafted}/drafts", json={"result": []})
    backend.requests.clear()

    assert [task.id for task in project.labels(project.config())] == [labelled]
    assert project.upcoming_task_ids(8) == ([drafted, untouched], 2)
    assert {task["id"] for task in project.tasks.read(ids) if task["draft_exists"]} == {drafted}
    assert backend.requests == []
    list(studio.all_tasks(project.key.id))  # as the Data Manager lists them
    assert "/predict" in [path for path, _ in backend.requests]


def test_the_projects_image_login_goes_to_the_host_that_asks_and_no_further(make_project, demo, file_server):
    project = make_project(task_data_login="user", task_data_password="secret")
    guarded, open_ = file_server(), file_server()
    guarded.login, jpeg = "Basic dXNlcjpzZWNyZXQ=", demo.samples[0].path.read_bytes()
    guarded.redirects["/moved.jpg"] = [open_.publish("a.jpg", jpeg)]
    for url in (guarded.publish("a.jpg", jpeg), f"{guarded.url}/moved.jpg"):
        assert project.images.fetch(url, project.key, 1).read_bytes() == jpeg
    assert open_.requests == [("/a.jpg", None)]


def test_nested_keys_and_classes_from_the_tasks_data(studio, make_project, demo, tmp_path):
    config = CONFIG.replace("$image", "$img.url")
    config = re.sub(r"(<Labels[^>]*)>.*</Labels>", r'\1 value="$classes"/>', config, flags=re.DOTALL)
    project, sample = make_project(config), demo.samples[0]
    (url,) = upload_images(studio, make_project().key.id, [sample.path])
    project.tasks.add(
        [{"data": {"img": {"url": url}, "classes": [{"value": "orange"}, {"value": "lime"}]}}] * 2
    )
    first, second = (task["id"] for task in project.tasks.find_all(fields="id"))
    annotate(studio, first, sample)

    parsed = read_settings(studio, project.key.id).config
    tasks = project.labels(parsed)
    assert (training_set(tasks, parsed).classes, label_problems(tasks, parsed)) == (("lime", "orange"), [])
    offered = as_prediction({None: (sample.size_hw, sample.instances)}, parsed, "maskloop-round-1")
    project.store_predictions({second: offered})
    assert len(next(project.tasks.read([second]))["predictions"][0]["result"]) == 2 * len(sample.instances)


@pytest.mark.parametrize("resolves_here", [True, False])
def test_an_image_is_fetched_by_name_through_an_https_proxy(
    demo, file_server, tmp_path, monkeypatch, resolves_here
):
    origin, jpeg, look_up = file_server(), demo.samples[0].path.read_bytes(), socket.getaddrinfo
    origin.publish("a.jpg", jpeg)
    certificate, tls = self_signed(tmp_path, "images.example")

    def pretend(host, *arguments, **options):
        """Only the address check sees this. The connection goes to the proxy, on loopback."""
        if host != b"images.example":
            return look_up(host, *arguments, **options)
        if not resolves_here:
            raise socket.gaierror
        return [(None, None, None, None, ("192.88.99.1", 0))]

    with proxy_to(origin.server_port, tls=tls) as front, proxy_to(front.server_port) as proxy:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setattr(socket, "getaddrinfo", pretend)
        fetch = partial(ImageFetcher(None, tmp_path).fetch, project=ProjectKey(1, 1), task_id=1)
        with pytest.raises(UnreadableImageError, match="certificate is not trusted"):
            fetch("https://images.example/a.jpg")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert fetch("https://images.example/a.jpg").read_bytes() == jpeg
        with pytest.raises(UnreadableImageError, match="private host"):
            fetch(f"https://localhost:{front.server_port}/a.jpg")
    assert proxy.tunnels == ["images.example:443"] * 2
