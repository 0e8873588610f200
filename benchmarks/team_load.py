"""Simulated labellers at work on one backend and its worker, whose rounds their Submits keep going.

python -m benchmarks.team_load DATASET [--labellers 8] [--minutes 10] [--image-s 60]

Each opens a task, and then every second hovers twice and clicks once on one of its objects. After five clicks
they press F and wait for it. At the end of their time on the image they submit its true masks.
"""

import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from pathlib import Path
from statistics import fmean

import httpx
import numpy as np
import typer

from maskloop.loop.registry import Registry
from maskloop.loop.round import Effort
from maskloop.studio.templates import label_config
from maskloop_core.dataset import Sample
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.pieces import innermost_xy
from maskloop_core.label_studio.results import read_annotation
from tests.backend.payloads import click
from tests.stack import Up, annotate, descendants, start_up

_GESTURES = ("hover", "hover", "click")  # in one second
_CLICKS_BEFORE_F = 5


class Team:
    """It sends the backend what the editor's add-on would, and records the answers."""

    def __init__(self, up: Up, config: str, tasks: Iterator[tuple[dict, Sample]], image_s: float) -> None:
        self._up, self._config, self._tasks, self._image_s = up, config, tasks, image_s
        self._http = httpx.Client(base_url=up.backend_url, timeout=120)
        self._ids = count()
        self.times_ms: dict[str, list[float]] = defaultdict(list)
        self.ious: list[float] = []
        self.errors: Counter[str] = Counter()

    def label(self, start_s: float, end_s: float) -> None:
        time.sleep(max(0, start_s - time.monotonic()))
        while (submit_s := min(end_s, time.monotonic() + self._image_s)) - time.monotonic() > 1:
            task, sample = next(self._tasks)
            self._ask("opening", task, None)
            self._work_on(task, sample, submit_s)
            annotate(self._up.studio, task["id"], sample, self._config)

    def _work_on(self, task: dict, sample: Sample, until_s: float) -> None:
        regions: list[dict] = []
        for clicks, target in enumerate(cycle(sample.instances), 1):
            centre = np.divide(innermost_xy(target.mask), sample.size_hw[::-1]) * 100
            for away, kind in zip((1, 0.5, 0), _GESTURES, strict=True):
                if (asked_s := time.monotonic()) > until_s:
                    return
                gesture = {"name": "click", "points": [(centre + away).tolist()], "label": target.label}
                put = self._ask(kind, task, gesture | {"new_id": f"r{next(self._ids)}"}).get("put", [])
                time.sleep(max(0, asked_s + 1 / len(_GESTURES) - time.monotonic()))
            self.ious.append(
                sum(each.mask.iou(target.mask) for each in read_annotation(put, sample.size_hw)[0])
            )
            regions += put if clicks <= len(sample.instances) else []
            if clicks == _CLICKS_BEFORE_F:
                search = {"name": "similar", "new_id": f"f{next(self._ids)}", "regions": regions}
                for tile in count():
                    if "tile_count" not in self._ask("F, a tile", task, search | {"tile": tile}):
                        break

    def _ask(self, kind: str, task: dict, gesture: dict | None) -> dict:
        """Without a gesture it asks for pre-labels, as Label Studio does for a task that lacks them."""
        project = str(self._up.folder(self._up.project_id).key)
        body = click(task["data"]["image"], [], task_id=task["id"], config=self._config, project=project)
        body["params"]["context"] = gesture and {"gesture": gesture}
        try:
            response = self._http.post("/predict", json=body).raise_for_status()
        except httpx.HTTPError as error:
            self.errors[f"{kind}: {error}"] += 1
            return {}
        self.times_ms[kind].append(1000 * response.elapsed.total_seconds())
        answer = response.json()["results"][0] or {}
        if "error" in answer:
            self.errors[f"{kind}: {answer['error']}"] += 1
        return answer


def memory_gb(up: Up) -> dict[str, float]:
    """Resident memory counts the libraries and weights that the two share twice, and proportional once."""
    (backend,) = (each for each in descendants(up.process) if "serve" in each.cmdline())
    own, *others = (each.memory_full_info() for each in (backend, *descendants(backend)))
    return {
        "backend, resident": own.rss / 1e9,
        "both, resident": sum(each.rss for each in (own, *others)) / 1e9,
        "both, proportional": sum(each.pss for each in (own, *others)) / 1e9,
    }


def main(dataset: Path, labellers: int = 8, minutes: float = 10, image_s: float = 60) -> None:
    data, seconds = read_dataset(dataset), round(60 * minutes)
    samples, config = [each for each in data.samples if each.instances], label_config(data.classes)
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        for number, sample in enumerate(samples):
            shutil.copy(sample.path, images / f"{number:04}{sample.path.suffix}")
        with start_up(Path(scratch, "workspace"), images, "--labels", ",".join(data.classes)) as up:
            tasks = zip(up.studio.all_tasks(up.project_id, fields="id,data"), samples, strict=True)
            team, start_s, memory = Team(up, config, cycle(list(tasks)), image_s), time.monotonic(), []
            with ThreadPoolExecutor(labellers) as pool:
                shifts = [
                    pool.submit(team.label, start_s + n * image_s / labellers, start_s + seconds)
                    for n in range(labellers)
                ]
                for second in range(seconds):
                    time.sleep(max(0, start_s + second - time.monotonic()))
                    memory.append(memory_gb(up))
                for shift in shifts:
                    shift.result()
            registry = Registry(up.folder(up.project_id).rounds)
            rounds, tunings = (
                registry.rounds(newest=1000),
                getattr(registry.decoders.last_tuning(), "number", 0),
            )

    thorough = sum(each.effort is Effort.THOROUGH for each in rounds)
    print(f"{len(rounds)} rounds, {thorough} of them thorough; {tunings} decoder tunings")
    print(f"errors: {dict(team.errors)}; mean IoU of a click with the true mask: {fmean(team.ious):.3f}")
    for kind, times_ms in team.times_ms.items():
        p50, p95, p99 = np.percentile(times_ms, [50, 95, 99])
        print(f"{kind}: {len(times_ms)} answers, p50 {p50:.0f} ms, p95 {p95:.0f} ms, p99 {p99:.0f} ms")
    for name in memory[0]:
        series = np.array([each[name] for each in memory])
        peaks = " ".join(f"{series[start : start + 60].max():.2f}" for start in range(0, seconds, 60))
        print(f"peak memory in each minute, {name}, GB: {peaks}")


if __name__ == "__main__":
    typer.run(main)
