"""Clicks over HTTP on `maskloop serve`, beside the stock backend's work for the same clicks.

python -m benchmarks.http_clicks DATASET
"""

import io
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import orjson
import typer
from label_studio_sdk.converter.brush import mask2rle
from PIL import Image

from benchmarks.stock import StockSam2
from maskloop.launch.ports import reserve_port
from maskloop_core.dataset import Instance, Sample
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.images import read_rgb
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.results import instance_to_results
from maskloop_models.sam2 import Prompt
from tests.backend.payloads import CONFIG, centre, click, point
from tests.file_server import FileServer
from tests.stack import MASKLOOP, eventually, running

SIZES_HW = {"1 MP": (864, 1152), "20 MP": (3648, 5472)}
CLICKS, SLOW_CLICKS = 30, 4
_task_ids = count(1)  # a task for each click, so that the backend remembers nothing about it


def resized(sample: Sample, size_hw: tuple[int, int], files: FileServer) -> tuple[Sample, str]:
    buffer = io.BytesIO()
    Image.fromarray(read_rgb(sample.path)).resize(size_hw[::-1]).save(buffer, "JPEG", quality=92)
    url = files.publish(name := f"{size_hw[1]}-{sample.path.stem}.jpg", buffer.getvalue())
    instances = [
        Instance("orange", resampled(each.mask, sample.size_hw, size_hw)) for each in sample.instances
    ]
    return replace(sample, path=files.folder / name, size_hw=size_hw, instances=tuple(instances)), url


def request_body(sample: Sample, url: str, target: Instance, regions: int) -> bytes:
    """Label Studio sends the task's regions twice: as its prediction and as the labeller's draft."""
    results = [
        result
        for number, each in enumerate(islice(cycle(sample.instances), regions))
        for result in instance_to_results(each, parse_config(CONFIG), sample.size_hw, region_id=str(number))
    ]
    body = click(url, point("p", centre(target), sample.size_hw), task_id=next(_task_ids), draft=results)
    body["tasks"][0]["predictions"] = [{"result": results}]
    return orjson.dumps(body)


def median_ms(work: Callable, inputs: Iterable) -> float:
    times = []
    for each in list(inputs):
        started = time.perf_counter()
        work(each)
        times.append(time.perf_counter() - started)
    return 1000 * median(times)


def cached_click(stock: StockSam2, embedding: list, size_hw: tuple[int, int], target: Instance) -> list[int]:
    """What a click would cost if the embedding were cached: decoding, and the SDK's run-length code."""
    prompt = Prompt(points_xy=(centre(target),), positive=(True,))
    return mask2rle(stock.decode(embedding, size_hw, [prompt])[0].astype(np.uint8) * 255)


def stock_click(stock: StockSam2, sample: Sample) -> list[int]:
    """What a click does cost: the stock backend reads and encodes the image every time."""
    with Image.open(sample.path) as opened:
        rgb = np.array(opened.convert("RGB"))
    return cached_click(stock, stock.encode(rgb), sample.size_hw, sample.instances[0])


def report(work: str, baseline_ms: float, ours_ms: float) -> None:
    print(
        f"| {work} | {baseline_ms:,.0f} ms | {ours_ms:,.1f} ms | {baseline_ms / ours_ms:.1f}x |", flush=True
    )


def measure(backend: httpx.Client, files: FileServer, samples: list[Sample]) -> None:
    stock = StockSam2()

    def post(body: bytes) -> None:
        assert backend.post("/predict", content=body).raise_for_status().json()["results"][0]["result"]

    print("| Click over HTTP | Baseline | maskloop | Ratio |\n|---|---|---|---|")
    for name, size_hw in SIZES_HW.items():
        fresh = [resized(sample, size_hw, files) for sample in samples[:SLOW_CLICKS]]
        stock_ms = median_ms(partial(stock_click, stock), (sample for sample, _ in fresh))
        new_ms = median_ms(post, (request_body(sample, url, sample.instances[0], 0) for sample, url in fresh))
        report(f"New image, {name}; stock backend", stock_ms, new_ms)

        sample, url = fresh[0]
        targets = list(islice(cycle(sample.instances), CLICKS))
        for target in sample.instances:
            post(request_body(sample, url, target, 0))  # encodes the tiles, as a worker would have
        embedding = stock.encode(read_rgb(sample.path))
        cached_ms = median_ms(partial(cached_click, stock, embedding, size_hw), targets)
        for regions in (0, 100):
            ours_ms = median_ms(post, (request_body(sample, url, target, regions) for target in targets))
            if not regions:
                report(f"Prepared image, {name}; stock backend", stock_ms, ours_ms)
            report(f"Prepared image, {name}, {regions} regions; cached float32", cached_ms, ours_ms)


def main(dataset: Path) -> None:
    samples = [sample for sample in read_dataset(dataset).samples if len(sample.instances) >= 5]
    with tempfile.TemporaryDirectory() as folder, reserve_port(19290) as port:
        serve = [*MASKLOOP, "serve", "--port", port, "--workspace", folder, "--no-worker"]
        backend = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120)
        with running(serve, {"MASKLOOP_ALLOWED_IMAGE_HOSTS": "127.0.0.1"}):
            eventually(lambda: backend.get("/health").json()["model_ready"])
            measure(backend, FileServer(Path(folder)), samples)


if __name__ == "__main__":
    typer.run(main)
