"""The states of jobs, with a real queue and short stand-ins for their work."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from maskloop.service import worker
from maskloop.service.failures import Failures
from maskloop.service.job import Job, JobKind, JobState
from maskloop.service.queues import open_queue
from maskloop.service.status.report import read_status
from maskloop.settings import load_settings
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.errors import MaskloopError
from tests.stack import maskloop

KEY = ProjectKey(1, 0)
QUICK, THOROUGH = (Job(kind=kind, project=KEY) for kind in (JobKind.QUICK_ROUND, JobKind.THOROUGH_ROUND))


@pytest.fixture
def settings(tmp_path):
    return load_settings(workspace=tmp_path)


def states(settings):
    status = read_status(Workspace(settings.workspace), open_queue(settings))
    return [(each.job.kind, each.state) for each in status.jobs]


def test_a_job_counts_its_failures_until_it_succeeds(settings, monkeypatch):
    def fail(*_):
        raise MaskloopError("no luck.")

    monkeypatch.setitem(worker._WORK, QUICK.kind, fail)
    for _ in range(2):
        worker.Worker(settings).run(QUICK)
    [failure] = Failures(Workspace(settings.workspace)).all()
    assert (failure.attempts, failure.message) == (2, "Training failed: no luck.")
    assert states(settings) == [(QUICK.kind, JobState.FAILED)]

    monkeypatch.setitem(worker._WORK, QUICK.kind, lambda *_: [THOROUGH])
    worker.Worker(settings).run(QUICK)
    assert states(settings) == [(THOROUGH.kind, JobState.QUEUED)]


def test_a_thorough_round_stops_for_retrieve_predictions(settings, monkeypatch):
    started = Event()

    def train_for_a_minute(project, job, progress):
        for step in range(6000):
            progress("Training", step, 6000)
            started.set()
            time.sleep(0.01)
        return [QUICK]

    monkeypatch.setitem(worker._WORK, THOROUGH.kind, train_for_a_minute)
    with ThreadPoolExecutor(1) as lane:
        lane.submit(worker.Worker(settings).run, THOROUGH)
        assert started.wait(60)
        open_queue(settings).put(Job(kind=JobKind.RETRIEVE, project=KEY, task_ids=(1,)))
    assert states(settings) == [(JobKind.RETRIEVE, JobState.QUEUED)]


def test_a_detector_that_could_never_train_is_refused_at_the_start(tmp_path):
    done = maskloop("up", "--detector", "yolov8", "--workspace", tmp_path, "--no-browser", check=False)
    assert "'yolov8' is no detector" in done.stderr
    assert not (tmp_path / "studio" / "label-studio.log").exists()
