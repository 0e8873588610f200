"""Simulated labellers, each clicking once a second on a prepared image, while Submits keep rounds training.

python -m benchmarks.team_load DATASET [--labellers 8] [--minutes 10] [--submits 40] [--submit-every-s 15]

A mask is wrong if its IoU with the answer that the same prompt got before the load began is under 0.5.
Equality is not asked, since a tuned decoder may take over meanwhile.
"""

import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from pathlib import Path
from statistics import quantiles

import httpx
import typer

from maskloop.loop.decoders import last_tuning
from maskloop.loop.registry import Registry
from maskloop.loop.round import Effort
from maskloop.studio.templates import label_config
from maskloop_core.dataset import Instance, Sample
from maskloop_core.formats import read_dataset
from tests.backend.payloads import box, click, instances_in
from tests.stack import Up, annotate, descendants, start_up

SAME_OBJECT_IOU = 0.5


class Labeller:
    """Boxes the objects of one image in turn."""

    def __init__(self, up: Up, task: dict, sample: Sample, config: str) -> None:
        self._http = httpx.Client(base_url=up.backend_url, timeout=30)
        self._request = {
            "task_id": task["id"],
            "config": config,
            "project": str(up.folder(up.project_id).key),
        }
        self._url, self._size_hw, self._ids = task["data"]["image"], sample.size_hw, count()
        self._undisturbed = [(each, self._ask(each)[0]) for each in sample.instances]
        self.times_ms, self.errors, self.wrong = [], 0, 0

    def work(self, start_s: float, seconds: int) -> None:
        for second, (target, expected) in zip(range(seconds), cycle(self._undisturbed)):
            time.sleep(max(0, start_s + second - time.monotonic()))
            try:
                found, took_ms = self._ask(target)
            except (httpx.HTTPError, AssertionError, ValueError):
                self.errors += 1
                continue
            self.times_ms.append(took_ms)
            self.wrong += found.mask.iou(expected.mask) < SAME_OBJECT_IOU

    def _ask(self, target: Instance) -> tuple[Instance, float]:
        prompt = box(f"b{next(self._ids)}", target.mask.box_xyxy, self._size_hw, target.label)
        response = self._http.post("/predict", json=click(self._url, prompt, **self._request))
        (found,) = instances_in(response, self._size_hw)
        return found, 1000 * response.elapsed.total_seconds()


def memory_gb(up: Up) -> float:
    """Add up the resident memory of the backend, its worker and whatever they have started."""
    (backend,) = (each for each in descendants(up.process) if "serve" in each.cmdline())
    return sum(each.memory_info().rss for each in (backend, *descendants(backend))) / 1e9


def main(
    dataset: Path, labellers: int = 8, minutes: float = 10, submits: int = 40, submit_every_s: int = 15
) -> None:
    data, seconds = read_dataset(dataset), round(60 * minutes)
    samples, config = [each for each in data.samples if each.instances], label_config(data.classes)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "images").mkdir()
        for number, sample in enumerate(samples):
            shutil.copy(sample.path, Path(scratch, "images", f"{number:04}{sample.path.suffix}"))
        with start_up(
            Path(scratch, "workspace"), Path(scratch, "images"), "--labels", ",".join(data.classes)
        ) as up:
            tasks = list(zip(up.studio.all_tasks(up.project_id, fields="id,data"), samples, strict=True))
            team = [Labeller(up, task, sample, config) for task, sample in tasks[-labellers:]]
            start_s, memory = time.monotonic(), []
            with ThreadPoolExecutor(labellers) as pool:
                shifts = [
                    pool.submit(each.work, start_s + n / labellers, seconds) for n, each in enumerate(team)
                ]
                for second in range(seconds):
                    time.sleep(max(0, start_s + second - time.monotonic()))
                    if second % submit_every_s == 0 and second < submits * submit_every_s:
                        task, sample = tasks[second // submit_every_s]
                        annotate(up.studio, task["id"], sample, config)
                    memory.append(memory_gb(up))
                for shift in shifts:
                    shift.result()
            rounds = Registry(up.folder(up.project_id).rounds).rounds(newest=1000)
            tunings = getattr(last_tuning(up.folder(up.project_id).rounds), "number", 0)

    percentiles = quantiles([took for each in team for took in each.times_ms], n=100)
    print(f"{sum(len(each.times_ms) for each in team)} clicks during {len(rounds)} rounds")
    print(
        f"thorough rounds {sum(each.effort is Effort.THOROUGH for each in rounds)}, decoder tunings {tunings}"
    )
    print(f"errors {sum(each.errors for each in team)}, wrong masks {sum(each.wrong for each in team)}")
    print(f"p50 {percentiles[49]:.0f} ms, p95 {percentiles[94]:.0f} ms, p99 {percentiles[98]:.0f} ms")
    peaks = [f"{max(memory[start : start + 60]):.2f}" for start in range(0, seconds, 60)]
    print(f"peak memory of backend and worker in each minute, GB: {' '.join(peaks)}")


if __name__ == "__main__":
    typer.run(main)
