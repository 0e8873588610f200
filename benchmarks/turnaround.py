"""What a labeller waits for: `--help`, a second `up`, and new pre-labels after the tenth Submit.

python -m benchmarks.turnaround DATASET

"""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import typer

from maskloop.loop.registry import Registry
from maskloop.studio.templates import label_config
from maskloop_core.formats import read_dataset
from tests.backend.payloads import centre, click, point
from tests.stack import Up, annotate, eventually, maskloop, predictions_by_task, start_up

LABELLED = 10
NO_AUTOMATIC_ROUNDS = {"MASKLOOP_BATCH": str(LABELLED)}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def wait_until_idle(up: Up) -> None:
    def is_idle() -> bool:
        time.sleep(2.5)  # longer than a heartbeat
        return "Waiting for labels" in (page := up.backend.get("/").text) and "Jobs waiting: 0" in page

    eventually(is_idle)


def main(dataset: Path) -> None:
    data = read_dataset(dataset)
    samples, config = data.samples[: LABELLED + 10], label_config(data.classes)
    print(f"| `maskloop --help` | {median(seconds(lambda: maskloop('--help')) for _ in range(5)):.2f} s |")
    with tempfile.TemporaryDirectory() as scratch:
        images, workspace = Path(scratch, "images"), Path(scratch, "workspace")
        images.mkdir()
        for number, sample in enumerate(samples):
            shutil.copy(sample.path, images / f"{number:02}{sample.path.suffix}")
        started = time.perf_counter()
        with start_up(workspace, images, "--labels", ",".join(data.classes), "--order", "sequential"):
            print(f"| First `up`, with SAM2 already converted | {time.perf_counter() - started:.1f} s |")

        started = time.perf_counter()
        with start_up(workspace, env=NO_AUTOMATIC_ROUNDS) as up:
            tasks = list(up.studio.all_tasks(up.project_id, fields="id,data"))
            prompt = point("p", centre(samples[0].instances[0]), samples[0].size_hw)
            key = str(up.folder(up.project_id).key)
            request = click(tasks[0]["data"]["image"], prompt, config=config, project=key)
            up.backend.post("/predict", json=request).raise_for_status()
            print(f"| Second `up`, until a click is answered | {time.perf_counter() - started:.1f} s |")

            for task, sample in zip(tasks[: LABELLED - 1], samples, strict=False):
                annotate(up.studio, task["id"], sample, config)
            wait_until_idle(up)
            following = tasks[LABELLED]["id"]

            def submit_and_wait() -> None:
                annotate(up.studio, tasks[LABELLED - 1]["id"], samples[LABELLED - 1], config)
                eventually(
                    lambda: predictions_by_task(up.studio, up.project_id, [following])[following],
                    interval_s=0.5,
                )

            print(f"| Tenth Submit to the first pre-labels | {seconds(submit_and_wait):.1f} s |")
            assert Registry(up.folder(up.project_id).rounds).rounds()[0].images == LABELLED


if __name__ == "__main__":
    typer.run(main)
