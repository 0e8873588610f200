"""Speed and memory of writing datasets, on synthetic Label Studio exports.

python -m benchmarks.dataset_writing brush   brush masks to COCO, beside the SDK's converter
python -m benchmarks.dataset_writing scale   time and peak memory as the number of images grows
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import orjson
import typer

from maskloop.studio.templates import label_config
from maskloop_core.dataset import Instance
from maskloop_core.formats import read_dataset, write_dataset
from maskloop_core.geometry.mask import Mask
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.results import instance_to_results

# The SDK's converter finds no objects under maskloop's own config, so the comparison uses the kind it reads.
BRUSH_CONFIG = """<View><Image name="image" value="$image"/>
<BrushLabels name="tag" toName="image"><Label value="plant"/></BrushLabels></View>"""
_LAYOUTS = 10  # distinct sets of objects; every image is distinct

app = typer.Typer(help=__doc__)


@app.command()
def brush(repeats: int = 3) -> None:
    """Time both converters in turn, after imports. Ours also copies images, splits and draws its sheet."""
    from label_studio_sdk.converter import Converter

    print("| Frame | Masks | SDK | maskloop | Ratio |\n|---|---|---|---|---|")
    for size_hw, images in (((480, 640), 100), ((960, 1280), 100), ((3648, 5472), 10)):
        with tempfile.TemporaryDirectory() as scratch:
            export = write_export(Path(scratch), BRUSH_CONFIG, size_hw, images, objects=25)

            def theirs(export: Path = export) -> None:
                converter = Converter(BRUSH_CONFIG, str(export.parent), download_resources=False)
                converter.convert(str(export), str(export.parent / "sdk"), "BRUSH_TO_COCO", is_dir=False)

            def ours(export: Path = export) -> None:
                write_dataset(read_dataset(export), "coco", export.parent / "ours")

            runs = [(seconds(theirs), seconds(ours)) for _ in range(repeats)]
            sdk_s, our_s = map(statistics.median, zip(*runs, strict=True))
            their_objects = json.loads((export.parent / "sdk/result_coco.json").read_text())["annotations"]
            our_objects = sum(
                len(sample.instances) for sample in read_dataset(export.parent / "ours").samples
            )
            assert len(their_objects) == our_objects == images * 25
            frame = f"{size_hw[1]}x{size_hw[0]}"
            print(f"| {frame} | {our_objects} | {sdk_s:.2f} s | {our_s:.2f} s | {sdk_s / our_s:.1f}x |")


@app.command()
def scale(largest: int = 5000, format: str = "coco") -> None:
    """Run the real command in a process of its own, on 1280x960 images of 50 polygons each."""
    print("| Images | Objects | CPU time | Each image | Peak memory |\n|---|---|---|---|---|")
    for images in (largest // 10, largest // 4, largest):
        with tempfile.TemporaryDirectory() as scratch:
            export = write_export(Path(scratch), label_config(["plant"]), (960, 1280), images, objects=50)
            arguments = ["convert", str(export), "--format", format, "--out", f"{scratch}/out"]
            child = subprocess.Popen([sys.executable, "-m", "maskloop", *arguments], stdout=subprocess.PIPE)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            assert child.stdout
            assert f"{images * 50:,}".encode() in child.stdout.read()
            cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            each_ms = cpu_s / images * 1000
            print(f"| {images:,} | {images * 50:,} | {cpu_s:.0f} s | {each_ms:.0f} ms | {peak_mb:.0f} MB |")


def write_export(folder: Path, xml: str, size_hw: tuple[int, int], images: int, objects: int) -> Path:
    """Write images, and the JSON that Label Studio would export for them."""
    random, config = np.random.default_rng(0), parse_config(xml)
    layouts = [
        [
            result
            for number in range(objects)
            for result in instance_to_results(plant(random, size_hw), config, size_hw, region_id=f"r{number}")
        ]
        for _ in range(_LAYOUTS)
    ]
    (folder / "images").mkdir()
    with (folder / "export.json").open("wb") as file:
        for number in range(images):
            soil = cv2.resize(random.integers(0, 256, (24, 32, 3), np.uint8), size_hw[::-1])
            cv2.imwrite(str(folder / "images" / f"{number}.jpg"), soil)
            annotation = {"id": number, "completed_by": 1, "result": layouts[number % _LAYOUTS]}
            task = {
                "id": number,
                "data": {"image": f"/data/upload/1/{number}.jpg"},
                "annotations": [annotation],
            }
            file.write((b"," if number else b"[") + orjson.dumps(task))
        file.write(b"]")
    return folder / "export.json"


def plant(random: np.random.Generator, size_hw: tuple[int, int]) -> Instance:
    """An ellipse 4% to 12% of the frame's width across."""
    long_px, short_px = (random.uniform(0.02, 0.06, 2) * size_hw[1]).astype(int).tolist()
    reach = max(long_px, short_px)
    patch = np.zeros((2 * reach + 1, 2 * reach + 1), np.uint8)
    cv2.ellipse(patch, (reach, reach), (long_px, short_px), random.uniform(0, 180), 0, 360, (1,), cv2.FILLED)
    y, x = random.integers(0, np.subtract(size_hw, len(patch))).tolist()
    return Instance("plant", Mask.from_array(patch, (x, y)))


def seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    app()
