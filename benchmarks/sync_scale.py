"""The sync that follows one Submit, in projects of 5,000 and 50,000 tasks of which 2% are labelled.

python -m benchmarks.sync_scale
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from maskloop.launch.own_studio import start_own_studio
from maskloop.service.context import Context
from maskloop.service.job import Job, JobKind
from maskloop.service.jobs.sync import sync
from maskloop.settings import load_settings
from maskloop.studio.templates import label_config
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.dataset import Sample
from maskloop_core.progress import silent
from tests.belt import make_belt
from tests.stack import annotate, upload
from tests.studio_client import StudioClient

SIZES = (5_000, 50_000)
LABELLED_EVERY = 50


def sync_ms(context: Context, studio: StudioClient, size: int, sample: Sample) -> float:
    project = studio.request(
        "POST", "/api/projects/", json={"title": "scale", "label_config": label_config(["orange", "lime"])}
    )
    (first,) = upload(studio, project["id"], sample.path)
    labelled = {"annotations": [{"result": annotate(studio, first, sample)["result"]}]}
    data = next(studio.tasks(project["id"], [first]))["data"]
    for _ in range(size // 5000):
        tasks = [{"data": data} | ({} if number % LABELLED_EVERY else labelled) for number in range(5000)]
        studio.request("POST", f"/api/projects/{project['id']}/import", json=tasks)
    job = Job(kind=JobKind.SYNC, project=ProjectKey.of(project))
    synced = context.project(job.project)
    synced.folder.path.mkdir(parents=True)
    sync(synced, job, silent)

    times = []
    for task_id in range(first + 2, first + 9):
        annotate(studio, task_id, sample)
        started = time.perf_counter()
        sync(synced, job, silent)
        times.append(1000 * (time.perf_counter() - started))
    return median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, start_own_studio(Workspace(Path(folder))) as own:
        own.wait_until_ready()
        connection = {"label_studio_url": own.account.studio_url, "label_studio_api_key": own.account.api_key}
        context = Context(load_settings(workspace=Path(folder), **connection))
        studio = StudioClient(own.account.studio_url, own.account.api_key)
        (sample,) = make_belt(Path(folder, "demo"), count=1).samples
        for size in SIZES:
            took_ms = sync_ms(context, studio, size, sample)
            memory_mb = psutil.Process().memory_info().rss / 1e6
            print(f"| Sync of {size:,} tasks | {took_ms:.0f} ms | {memory_mb:.0f} MB |")


if __name__ == "__main__":
    main()
