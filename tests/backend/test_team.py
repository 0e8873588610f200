"""The compose file's services, with real PostgreSQL, Redis and two workers, and the faults they survive."""

import os
import resource
import shutil
import time
from dataclasses import dataclass

import psutil
import psycopg
import pytest
import yaml

from maskloop.api.encoders import load_encoders
from maskloop.loop import train
from maskloop.loop.registry import Registry
from maskloop.loop.round import Effort
from maskloop.service.failures import Failures
from maskloop.service.job import JobKind
from maskloop.service.schedule import Trained
from maskloop.service.status.notes import Heartbeat
from maskloop.service.status.summary import LabelSummary
from maskloop.settings import load_settings
from maskloop.studio.connect import BLOCKED_LOOPBACK
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.files import staged
from maskloop_core.formats import read_dataset
from tests.backend.payloads import CONFIG, centre, click, instances_in, point
from tests.shapes import first
from tests.stack import annotate, eventually, maskloop, predictions_by_task, upload
from tests.team import DOCKER, Team, postgres_program, start_team


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    if not os.environ.get("CI") and not (shutil.which("redis-server") and postgres_program("initdb")):
        pytest.skip("needs Redis and PostgreSQL")
    with start_team(tmp_path_factory.mktemp("team")) as team:
        yield team


@dataclass
class Project:
    team: Team
    id: int
    tasks: list
    samples: list

    def __post_init__(self):
        self.folder = Workspace(self.team.workspace).project(ProjectKey.of(self.team.studio.project(self.id)))
        self.registry = Registry(self.folder.rounds)

    def submit(self, index):
        return annotate(self.team.studio, self.tasks[index], self.samples[index])

    def sync(self):
        self.team.backend.post(
            "/webhook", json={"action": "TASKS_CREATED", "project": self.team.studio.project(self.id)}
        )

    def learns(self, *indices):
        """Wait for a round that saw exactly these tasks."""
        wanted = {self.tasks[index] for index in indices}

        def has_learned():
            self.sync()
            return (Trained.load(self.folder.path / "trained.json") or Trained()).annotations.keys() == wanted

        eventually(has_learned, interval_s=2)
        return self.registry.serving_round()

    def versions(self, task_ids):
        stored = predictions_by_task(self.team.studio, self.id, task_ids)
        return [[each["model_version"] for each in stored[id]] for id in task_ids]

    def click_finds_its_object(self, index):
        sample = self.samples[index]
        url = next(self.team.studio.tasks(self.id, [self.tasks[index]]))["data"]["image"]
        prompts = point(str(time.time()), centre(sample.instances[0]), sample.size_hw)
        answer = self.team.backend.post(
            "/predict", json=click(url, prompts, project=str(self.folder.key)), timeout=60
        )
        return instances_in(answer, sample.size_hw)[0].mask.iou(sample.instances[0].mask) > 0.9


@pytest.fixture
def make_project(team):
    """Each test has projects of its own, and leaves every service running."""
    made, services = [], set(team.processes)

    def make(samples):
        fields = {"title": "team", "label_config": CONFIG}
        made.append(project_id := team.studio.request("POST", "/api/projects/", json=fields)["id"])
        tasks = upload(team.studio, project_id, *[sample.path for sample in samples])
        maskloop("connect", "--project", project_id, "--backend-url", team.backend_url, env=team.env)
        return Project(team, project_id, tasks, samples)

    yield make
    for name in services - set(team.processes):
        team.start(name)
    for name in ("label-studio", "backend"):
        eventually(lambda name=name: team.is_healthy(name), interval_s=1)
    for project_id in made:
        team.studio.http.delete(f"/api/projects/{project_id}/")


@pytest.fixture(scope="module")
def first_round(team, demo, tmp_path_factory):
    registry, encoders = (
        Registry(tmp_path_factory.mktemp("rounds")),
        load_encoders(load_settings(), Workspace(team.workspace)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(train._BUDGETS, Effort.QUICK, train._Budget(0.06, 96, 0))
        train.train_round(registry, first(demo, 1), encoders)
    return registry.round_folder(1)


@pytest.fixture
def project(make_project, first_round, demo):
    """Five tasks, none of them labelled, and a round that serves."""
    project = make_project(demo.samples[:5])
    with staged(project.registry.round_folder(1)) as aside:
        shutil.copytree(first_round, aside)
    return project


def test_compose_publishes_two_services_runs_none_as_root_and_has_no_default_secret():
    text = (DOCKER / "compose.yaml").read_text()
    services = yaml.safe_load(text)["services"]
    assert {name for name, service in services.items() if "ports" in service} == {"backend", "label-studio"}
    assert all("healthcheck" in service and "user" in service for service in services.values())
    assert "\nUSER maskloop" in (DOCKER / "Dockerfile").read_text()
    assert text.count(":-") == text.count("PUBLISH_ON:-")


@pytest.mark.parametrize("file", ["compose.yaml", "compose.cuda.yaml"])
def test_one_service_builds_the_image_that_the_workers_share(file):
    services = yaml.safe_load((DOCKER / file).read_text())["services"]
    assert [name for name, service in services.items() if "build" in service] == ["backend"]
    assert services["worker"]["image"] == services["backend"]["image"]


@pytest.mark.slow
def test_a_burst_of_webhooks_gives_one_round_and_an_unreadable_image_stops_nothing(team, make_project, demo):
    project = make_project(demo.samples[:5])
    team.studio.request(
        "POST", f"/api/projects/{project.id}/import", json=[{"image": "/data/upload/missing.jpg"}]
    )
    project.submit(0)
    for _ in range(30):
        project.sync()
    assert project.learns(0).number == 1
    eventually(lambda: project.versions(project.tasks[1:]) == [["maskloop-round-1"]] * 4)
    assert len(project.registry.rounds()) == 1
    assert "missing.jpg" in eventually(lambda: "failed" in (page := team.backend.get("/").text) and page)


@pytest.mark.slow
def test_retrieve_predictions_on_500_tasks_returns_and_all_arrive_while_submit_works(team, project):
    studio = team.studio
    url = next(studio.tasks(project.id, project.tasks[-1:]))["data"]["image"]
    imported = studio.request(
        "POST",
        f"/api/projects/{project.id}/import",
        params={"return_task_ids": True},
        json=[{"image": url}] * 501,
    )
    *ids, spare = imported["task_ids"]
    selection = {"selectedItems": {"all": False, "included": ids}}
    studio.request(
        "POST",
        "/api/dm/actions",
        params={"project": project.id, "id": "retrieve_tasks_predictions"},
        json=selection,
    )
    assert annotate(studio, spare, project.samples[-1], was_cancelled=True)["id"]
    eventually(lambda: not any(project.folder.requested.iterdir()), 400)
    assert all(project.versions(ids))


@pytest.mark.slow
def test_a_worker_killed_in_mid_round_leaves_the_last_round_serving_and_another_takes_over(team, project):
    def is_our_round(activity):
        return (activity.job.kind, activity.job.project) == (JobKind.QUICK_ROUND, project.folder.key)

    def training_worker():
        beats = Heartbeat.of_living_workers(Workspace(team.workspace))
        busy = {beat.name for beat in beats if any(map(is_our_round, beat.activities))}
        return next(
            (name for name, each in team.processes.items() if any(b.endswith(f"-{each.pid}") for b in busy)),
            None,
        )

    project.submit(1)
    team.kill(eventually(training_worker, interval_s=0.05))
    assert project.registry.serving_round().number >= 1
    assert project.learns(1).images == 1


@pytest.mark.slow
def test_changes_made_while_the_backend_and_redis_are_down_count(team, project):
    project.submit(0)
    project.learns(0)
    team.kill("backend")
    team.kill("redis")
    project.submit(2)
    (annotation,) = next(team.studio.tasks(project.id, project.tasks[:1]))["annotations"]
    team.studio.request("DELETE", f"/api/annotations/{annotation['id']}/")
    team.start("backend")
    assert eventually(lambda: project.click_finds_its_object(3))
    assert "Redis does not answer" in team.backend.get("/").text
    team.start("redis")
    serving = project.learns(2)
    project.sync()
    eventually(lambda: project.versions(project.tasks[3:]) == [[f"maskloop-round-{serving.number}"]] * 2)


@pytest.mark.slow
def test_a_full_disk_corrupt_files_and_a_dead_label_studio_cost_only_time(team, project):
    before = project.registry.serving_round()
    project.sync()
    eventually(lambda: all(project.versions(project.tasks)))  # so the images are fetched and encoded
    ours = [psutil.Process(team.processes[name].pid) for name in ("backend", "worker1", "worker2")]
    for path in Workspace(team.workspace).embeddings.rglob("*"):
        if path.is_file() and path.stat().st_size > 1000:
            with path.open("r+b") as file:
                file.seek(path.stat().st_size // 2)
                file.write(os.urandom(100_000))

    def limit_files_to(size_bytes):
        for process in ours:
            process.rlimit(resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY))

    def round_has_failed():
        project.sync()
        failures = Failures(Workspace(team.workspace)).all()
        return any(
            each.job.project == project.folder.key and "File too large" in each.message for each in failures
        )

    try:
        limit_files_to(0)  # every write now fails, as on a full disk
        assert project.click_finds_its_object(4)
        limit_files_to(100_000)  # there is room for a note, but not for a model
        project.submit(3)
        eventually(round_has_failed, interval_s=2)
        assert project.registry.rounds() == [before]
        team.kill("label-studio")
    finally:
        limit_files_to(resource.RLIM_INFINITY)
    weights = project.registry.model_folder(before) / "detector.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    team.start("label-studio")
    eventually(lambda: team.is_healthy("label-studio"), interval_s=1)
    assert project.learns(3).number > before.number


@pytest.mark.slow
def test_a_submitted_command_runs_on_a_worker(team, make_project, demo, tmp_path):
    project = make_project(demo.samples[:3])
    for index in range(3):
        project.submit(index)
    maskloop(
        "submit",
        "export",
        "--project",
        project.id,
        "--format",
        "coco",
        "--out",
        tmp_path / "out",
        env=team.env,
    )
    eventually((tmp_path / "out").exists)
    assert len(read_dataset(tmp_path / "out").samples) == 3


@pytest.mark.slow
def test_a_project_that_reuses_a_deleted_id_inherits_nothing(team, project, make_project, demo):
    team.studio.request("DELETE", f"/api/projects/{project.id}/")
    settings = team.services["label-studio"]["environment"]
    with psycopg.connect(
        host="127.0.0.1",
        port=settings["POSTGRE_PORT"],
        user="postgres",
        password=settings["POSTGRE_PASSWORD"],
    ) as database:
        database.execute("SELECT setval(pg_get_serial_sequence('project', 'id'), %s, false)", [project.id])
    successor = make_project(demo.samples[:1])
    assert successor.id == project.id
    assert team.backend.post("/setup", json={"project": str(successor.folder.key)}).json() == {
        "model_version": "maskloop-round-0"
    }
    assert eventually(lambda: LabelSummary.load(LabelSummary.path(successor.folder))).images == 0
    team.backend.post("/setup", json={"project": str(project.folder.key)})
    eventually(project.folder.gone.exists)


@pytest.mark.slow
def test_the_doctor_and_connect_name_label_studios_block_on_private_addresses(
    team, make_project, demo, request
):
    blocked = make_project(demo.samples[:1])
    team.kill("label-studio")
    team.start("label-studio", ML_BLOCK_LOCAL_IP="true")
    request.addfinalizer(lambda: team.kill("label-studio"))
    eventually(lambda: team.is_healthy("label-studio"), interval_s=1)
    doctor = maskloop("doctor", "--project", blocked.id, env=team.env, check=False)
    assert f"FAIL  Backend: {BLOCKED_LOOPBACK}" in doctor.stdout

    other = team.studio.request("POST", "/api/projects/", json={"title": "other", "label_config": CONFIG})
    options = "--project", other["id"], "--backend-url", team.backend_url
    assert BLOCKED_LOOPBACK in maskloop("connect", *options, env=team.env, check=False).stderr
