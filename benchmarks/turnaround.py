"""What a labeller waits for: `--help`, `up`, and new pre-labels after a Submit.

python -m benchmarks.turnaround DATASET [--browser]

A simulated labeller submits the dataset's true masks. The first round awaits ten images. `up` is then started
again; the eleventh is submitted as soon as it is ready, and the twelfth once the worker is idle. Each time
ends when Label Studio holds the next task's new pre-labels or, with `--browser`, when the open editor does.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import typer

from maskloop.loop.registry import Registry
from maskloop.service.job import JobState
from maskloop.service.queues import open_queue
from maskloop.service.status.notes import HEARTBEAT_S
from maskloop.service.status.report import read_status
from maskloop.settings import load_settings
from maskloop.studio.templates import label_config
from maskloop.workspace import Workspace
from maskloop_core.dataset import Sample
from maskloop_core.formats import read_dataset
from tests.backend.payloads import centre, click, point
from tests.editor import Editor, new_page, start_browser
from tests.field import as_results
from tests.stack import Up, annotate, eventually, maskloop, start_up

LABELLED = 10
FIRST_ROUND_AWAITS_ALL = {"MASKLOOP_BATCH": str(LABELLED)}
_DRAW = """results => {
    const annotation = Htx.annotationStore.selected;
    annotation.deleteAllRegions();
    annotation.deserializeResults(results);
    annotation.updateObjects();
}"""
_SHOWS = """version => Htx.annotationStore.predictions.some(({createdBy}) => createdBy === version)
    || document.querySelector(".maskloop-status").textContent.includes("just finished")"""


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def copy_in_order(samples: Sequence[Sample], folder: Path) -> Path:
    folder.mkdir()
    for number, sample in enumerate(samples):
        shutil.copy(sample.path, folder / f"{number:02}{sample.path.suffix}")
    return folder


def wait_until_idle(up: Up) -> None:
    queue = open_queue(load_settings(workspace=up.workspace))

    def is_idle() -> bool:
        time.sleep(HEARTBEAT_S + 0.5)
        jobs = read_status(Workspace(up.workspace), queue).jobs
        assert all(job.state is not JobState.FAILED for job in jobs), jobs
        return not jobs

    eventually(is_idle)


class Labeller:
    """Works through the label stream, by Label Studio's API or else in an editor."""

    def __init__(self, up: Up, samples: Sequence[Sample], config: str, editor: Editor | None) -> None:
        self.up, self.samples, self.config, self.editor = up, samples, config, editor
        self.tasks = list(up.studio.all_tasks(up.project_id, fields="id,data"))
        self.registry = Registry(up.folder(up.project_id).rounds)

    def submit(self, place: int) -> None:
        annotate(self.up.studio, self.tasks[place]["id"], self.samples[place], self.config)

    def time_submit(self, place: int, title: str) -> None:
        editor, sample, number = self.editor, self.samples[place], self.registry.next_number()
        if editor:
            editor.open(self.up.project_id)
            assert editor.task["id"] == self.tasks[place]["id"]
            regions = {f"drawn{n}": (each.label, each.mask) for n, each in enumerate(sample.instances)}
            editor.page.evaluate(_DRAW, as_results(regions, self.config, sample.size_hw))
        started = time.time()
        editor.submit() if editor else self.submit(place)
        eventually(self.registry.round_folder(number).exists, interval_s=0.05)
        record, version = self.registry.rounds()[-1], f"maskloop-round-{number}"
        assert record.images == place + 1
        if record.promoted and editor:
            editor.page.wait_for_function(_SHOWS, arg=version, polling=50)
        elif record.promoted:
            eventually(lambda: version in self._versions(place + 1), interval_s=0.2)
        result = f"{time.time() - started:.1f} s" if record.promoted else "none, as the round was no better"
        ended = f"the round ended after {record.finished.timestamp() - started:.1f} s"
        print(f"| {title} | {result} ({ended}, and took {record.cpu_s} CPU s) |", flush=True)

    def _versions(self, place: int) -> list[str]:
        stored = self.up.studio.request("GET", "/api/predictions/", params={"task": self.tasks[place]["id"]})
        return [each["model_version"] for each in stored]


def main(dataset: Path, browser: bool = False) -> None:
    data = read_dataset(dataset)
    samples, config = data.samples[: LABELLED + 10], label_config(data.classes)
    print(f"| `maskloop --help` | {median(seconds(lambda: maskloop('--help')) for _ in range(5)):.2f} s |")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        images, workspace = copy_in_order(samples, Path(scratch, "images")), Path(scratch, "workspace")
        page = new_page(stack.enter_context(start_browser())) if browser else None
        options = "--labels", ",".join(data.classes), "--order", "sequential"
        started = time.perf_counter()
        with start_up(workspace, images, *options, env=FIRST_ROUND_AWAITS_ALL) as up:
            print(f"| First `up`, with SAM2 already converted | {time.perf_counter() - started:.1f} s |")
            labeller = Labeller(up, samples, config, page and Editor(page, up))
            for place in range(LABELLED - 1):
                labeller.submit(place)
            wait_until_idle(up)
            labeller.time_submit(LABELLED - 1, "Tenth Submit to the first pre-labels")
            wait_until_idle(up)
            if page:
                page.goto("about:blank")

        started = time.perf_counter()
        with start_up(workspace) as up:
            labeller = Labeller(up, samples, config, page and Editor(page, up))
            prompt = point("p", centre(samples[LABELLED].instances[0]), samples[LABELLED].size_hw)
            key = str(up.folder(up.project_id).key)
            request = click(labeller.tasks[LABELLED]["data"]["image"], prompt, config=config, project=key)
            up.backend.post("/predict", json=request).raise_for_status()
            print(f"| Second `up`, until a click is answered | {time.perf_counter() - started:.1f} s |")
            labeller.time_submit(LABELLED, "Eleventh Submit, just after that start, to new pre-labels")
            wait_until_idle(up)
            labeller.time_submit(LABELLED + 1, "Twelfth Submit to new pre-labels")


if __name__ == "__main__":
    typer.run(main)
