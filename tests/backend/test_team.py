"""The compose file's services, with real PostgreSQL, Redis and two workers, and the faults they must survive.

The tests share one project and run in order: each leaves it a little further labelled.
"""

import os
import resource
import shutil
import time
from dataclasses import dataclass

import psutil
import psycopg
import pytest
import yaml

from maskloop.loop.history import WEIGHTS_FILE, read_history, round_folder, serving_round
from maskloop.service.jobs.rounds import Trained
from maskloop.service.status.notes import Heartbeat, LabelSummary
from maskloop.studio.connect import BLOCKED_LOOPBACK
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.formats import read_dataset
from tests.backend.payloads import CONFIG, centre, click, instances_in, point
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

    def submit(self, index):
        return annotate(self.team.studio, self.tasks[index], self.samples[index])

    def sync(self):
        self.team.backend.post(
            "/webhook", json={"action": "TASKS_CREATED", "project": self.team.studio.project(self.id)}
        )

    def learns(self, *indices):
        """Wait for a round that saw exactly these tasks."""
        wanted = {self.tasks[index] for index in indices}
        eventually(
            lambda: (Trained.load(Trained.path(self.folder)) or Trained()).annotations.keys() == wanted
        )
        return serving_round(self.folder.rounds)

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


def make_project(team, samples):
    project_id = team.studio.request(
        "POST", "/api/projects/", json={"title": "team", "label_config": CONFIG}
    )["id"]
    tasks = upload(team.studio, project_id, *[sample.path for sample in samples])
    maskloop("connect", "--project", project_id, "--backend-url", team.backend_url, env=team.env)
    return Project(team, project_id, tasks, samples)


@pytest.fixture(scope="module")
def project(team, demo):
    return make_project(team, demo.samples[:5])


def test_compose_publishes_two_services_runs_none_as_root_and_has_no_default_secret():
    text = (DOCKER / "compose.yaml").read_text()
    services = yaml.safe_load(text)["services"]
    assert {name for name, service in services.items() if "ports" in service} == {"backend", "label-studio"}
    assert all(
        "healthcheck" in service and ("user" in service or "build" in service)
        for service in services.values()
    )
    assert "\nUSER maskloop" in (DOCKER / "Dockerfile").read_text()
    assert text.count(":-") == text.count("PUBLISH_ON:-")


def test_a_burst_of_webhooks_gives_one_round_and_an_unreadable_image_stops_nothing(team, project):
    team.studio.request(
        "POST", f"/api/projects/{project.id}/import", json=[{"image": "/data/upload/missing.jpg"}]
    )
    project.submit(0)
    for _ in range(30):
        project.sync()
    assert project.learns(0).number == 1
    eventually(lambda: project.versions(project.tasks[1:]) == [["maskloop-round-1"]] * 4)
    assert len(read_history(project.folder.rounds)) == 1
    assert "missing.jpg" in eventually(lambda: "failed" in (page := team.backend.get("/").text) and page)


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
    selection["selectedItems"]["included"].append(spare)
    studio.request(
        "POST", "/api/dm/actions", params={"project": project.id, "id": "delete_tasks"}, json=selection
    )


def test_a_worker_killed_in_mid_round_leaves_the_last_round_serving_and_another_takes_over(team, project):
    def training_worker():
        beats = Heartbeat.of_living_workers(Workspace(team.workspace))
        busy = {beat.name for beat in beats if any("rain" in each.phase for each in beat.activities)}
        return next(
            (name for name, each in team.processes.items() if any(b.endswith(f"-{each.pid}") for b in busy)),
            None,
        )

    project.submit(1)
    team.kill(victim := eventually(training_worker, interval_s=0.05))
    assert serving_round(project.folder.rounds).number >= 1
    project.sync()
    assert project.learns(0, 1).images == 2
    team.start(victim)


def test_changes_made_while_the_backend_and_redis_are_down_count(team, project):
    team.kill("backend")
    team.kill("redis")
    project.submit(2)
    (annotation,) = next(team.studio.tasks(project.id, project.tasks[:1]))["annotations"]
    team.studio.request("DELETE", f"/api/annotations/{annotation['id']}/")
    team.start("backend")
    assert eventually(lambda: project.click_finds_its_object(3))
    assert "Redis does not answer" in team.backend.get("/").text
    team.start("redis")
    serving = project.learns(1, 2)
    eventually(lambda: project.versions(project.tasks[3:]) == [[f"maskloop-round-{serving.number}"]] * 2)


def test_a_full_disk_corrupt_files_and_a_dead_label_studio_cost_only_time(team, project):
    before = serving_round(project.folder.rounds)
    ours = [psutil.Process(team.processes[name].pid) for name in ("backend", "worker1", "worker2")]
    for path in Workspace(team.workspace).embeddings.rglob("*"):
        if path.is_file() and path.stat().st_size > 1000:
            with path.open("r+b") as file:
                file.seek(path.stat().st_size // 2)
                file.write(os.urandom(100_000))
    for process in ours:  # every write now fails, as on a full disk
        process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    project.submit(3)
    assert project.click_finds_its_object(4)
    time.sleep(3)
    assert serving_round(project.folder.rounds) == before

    team.kill("label-studio")
    weights = round_folder(project.folder.rounds, before.number) / WEIGHTS_FILE
    weights.write_bytes(weights.read_bytes()[:-100])
    assert serving_round(project.folder.rounds).number < before.number
    for process in ours:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    team.start("label-studio")
    assert project.learns(1, 2, 3).number > before.number


def test_a_submitted_command_runs_on_a_worker(team, project, tmp_path):
    maskloop("submit", "export", "--format", "coco", "--out", tmp_path / "out", env=team.env)
    eventually((tmp_path / "out").exists)
    assert len(read_dataset(tmp_path / "out").samples) == 3


def test_a_project_that_reuses_a_deleted_id_inherits_nothing(team, project, demo):
    team.studio.request("DELETE", f"/api/projects/{project.id}/")
    settings = team.services["label-studio"]["environment"]
    with psycopg.connect(
        host="127.0.0.1",
        port=settings["POSTGRE_PORT"],
        user="postgres",
        password=settings["POSTGRE_PASSWORD"],
    ) as database:
        database.execute("SELECT setval(pg_get_serial_sequence('project', 'id'), %s, false)", [project.id])
    successor = make_project(team, demo.samples[:1])
    assert successor.id == project.id
    assert team.backend.post("/setup", json={"project": str(successor.folder.key)}).json() == {
        "model_version": "maskloop-round-0"
    }
    assert eventually(lambda: LabelSummary.load(LabelSummary.path(successor.folder))).images == 0
    team.backend.post("/setup", json={"project": str(project.folder.key)})
    eventually(project.folder.gone.exists)


def test_the_doctor_and_connect_name_label_studios_block_on_private_addresses(team, demo):
    blocked = make_project(team, demo.samples[:1])
    team.kill("label-studio")
    team.start("label-studio", ML_BLOCK_LOCAL_IP="true")
    eventually(lambda: team.is_healthy("label-studio"), interval_s=1)
    doctor = maskloop("doctor", "--project", blocked.id, env=team.env, check=False)
    assert f"FAIL  Backend: {BLOCKED_LOOPBACK}" in doctor.stdout

    other = team.studio.request("POST", "/api/projects/", json={"title": "other", "label_config": CONFIG})
    options = "--project", other["id"], "--backend-url", team.backend_url
    assert BLOCKED_LOOPBACK in maskloop("connect", *options, env=team.env, check=False).stderr
