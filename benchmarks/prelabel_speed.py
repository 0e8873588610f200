"""Pre-labelling new images, beside the recipe of Ultralytics' `auto_annotate`: YOLO, then float32 SAM2."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import torch
import typer

from benchmarks.loop_bench import Bench, first, print_row
from benchmarks.stock import StockSam2
from maskloop.loop.train import train_round
from maskloop_core.formats import read_dataset
from maskloop_core.images import read_rgb
from maskloop_core.images.tiles import Tile
from maskloop_models import yolo_setup  # noqa: F401
from maskloop_models.sam2 import Prompt


def main(dataset: Path, images: int = 6) -> None:
    """The baseline's YOLO11n is untrained, so it is timed, but SAM2 gets the boxes that we found."""
    from ultralytics.nn.tasks import DetectionModel  # after yolo_setup, which contains its side effects

    truth, seconds, objects = read_dataset(dataset), Counter(), 0
    stock, yolo = StockSam2(), DetectionModel("yolo11n.yaml", verbose=False).fuse(verbose=False).eval()

    @contextmanager
    def timing(work: str) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        seconds[work] += time.perf_counter() - started_s

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        encoders = bench.encoders
        train_round(registry := bench.registry("prelabel"), first(truth, 10), encoders)
        model = registry.serving_model(encoders)
        for turn, sample in enumerate(truth.samples[10 : 11 + images]):
            with timing("DINOv2"):
                encoders.prepare([Tile(sample.path)], ["patches"])
            with timing("SAM2's encoder"):
                encoders.prepare([Tile(sample.path)], ["coarse"])
            with timing("detector and masks"):
                found = model.predict(sample.path)
            with timing("baseline"), torch.inference_mode():
                rgb = read_rgb(sample.path)
                yolo(torch.from_numpy(cv2.resize(rgb, (640, 640))).permute(2, 0, 1)[None] / 255)
                if found:
                    stock.decode(stock.encode(rgb), sample.size_hw, [Prompt(i.mask.box_xyxy) for i in found])
            objects += len(found)
            if not turn:  # it warmed everything up
                seconds.clear()
                objects = 0

    print_row("Work", f"Seconds for an image of {objects / images:.0f} objects")
    for work, total in seconds.items():
        print_row(work, total / images)
    baseline = seconds.pop("baseline")
    ours = seconds.total() - seconds["DINOv2"]
    print(f"{baseline / ours:.1f}x, or {baseline / seconds.total():.1f}x with DINOv2")


if __name__ == "__main__":
    typer.run(main)
