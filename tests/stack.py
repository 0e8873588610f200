"""Running the real product as a user would, for tests and benchmarks."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from maskloop.studio.connect import connect, split_credentials
from maskloop.studio.templates import label_config
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.results import instance_to_results
from tests.studio_client import StudioClient

MASKLOOP = [sys.executable, "-m", "maskloop"]


def maskloop(*arguments, env=None, check=True):
    """Run one command to its end."""
    done = subprocess.run(
        [*MASKLOOP, *map(str, arguments)], env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def eventually(probe, timeout_s=240, interval_s=0.3):
    """Return the first true result of `probe`, which may fail to connect meanwhile."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if result := probe():
                return result
        except httpx.TransportError:
            pass
        assert time.monotonic() < deadline, f"still not true after {timeout_s} s"
        time.sleep(interval_s)


@contextmanager
def running(command, env=None, **options):
    """Run a process for the length of a block, and end it as Ctrl-C would."""
    with subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            finally:
                process.kill()


@dataclass
class Up:
    """A running `maskloop up`, with what it printed."""

    process: subprocess.Popen
    workspace: Path
    label_studio_url: str
    api_key: str
    project_id: int
    backend_url: str
    email: str
    password: str
    label_url: str

    def __post_init__(self):
        self.studio = StudioClient(self.label_studio_url, self.api_key)
        self.backend = httpx.Client(base_url=self.backend_url, timeout=120)

    @property
    def env(self):
        return {"LABEL_STUDIO_URL": self.label_studio_url, "LABEL_STUDIO_API_KEY": self.api_key}

    def folder(self, project_id):
        return Workspace(self.workspace).project(ProjectKey.of(self.studio.project(project_id)))

    def upload(self, project_id, *paths):
        return upload(self.studio, project_id, *paths)

    @contextmanager
    def project(self, config=None, *, connected=False):
        """Make another project for the length of a block."""
        fields = {"title": "test", "label_config": config or label_config(["orange", "lime"])}
        project_id = self.studio.request("POST", "/api/projects/", json=fields)["id"]
        if connected:
            connect(
                self.studio, project_id, *split_credentials(self.backend_url), status_url=self.backend_url
            )
        try:
            yield project_id
        finally:
            self.studio.http.delete(f"/api/projects/{project_id}/")


@contextmanager
def start_up(workspace, *arguments, env=None, command=MASKLOOP):
    options = ["--workspace", workspace, "--no-browser", "--json"]
    with running([*command, "up", *arguments, *options], env, stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        assert line, "`maskloop up` ended before it was ready"
        yield Up(process, workspace, **json.loads(line))


def upload(studio, project_id, *paths):
    """Add images as the Import button does, and return their task ids."""
    return [
        studio.request(
            "POST",
            f"/api/projects/{project_id}/import",
            params={"return_task_ids": True},
            files={"file": (path.name, path.read_bytes())},
        )["task_ids"][0]
        for path in paths
    ]


def annotate(studio, task_id, sample, config=None, **fields):
    """Submit a sample's true masks, as a simulated labeller."""
    parsed = parse_config(config or label_config(["orange", "lime"]))
    results = [
        result
        for number, instance in enumerate(sample.instances)
        for result in instance_to_results(instance, parsed, sample.size_hw, region_id=f"drawn{number}")
    ]
    return studio.request("POST", f"/api/tasks/{task_id}/annotations/", json={"result": results} | fields)


def predictions_by_task(studio, project_id, task_ids):
    return {task["id"]: task["predictions"] for task in studio.tasks(project_id, task_ids)}


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)
