"""`predict` or `autolabel` on mosaics stitched from a dataset's images, beside the same images taken singly.

python -m benchmarks.uav_mosaics TEST.json --run RUN
python -m benchmarks.uav_mosaics TEST.json --labelled TEN.json
"""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
import typer
from PIL import Image
from rasterio import features, warp
from rasterio.transform import Affine

from benchmarks.stitching import stitch
from maskloop_core.dataset import Instance, Sample
from maskloop_core.formats import read_dataset
from maskloop_core.images import Pixels, read_rgb
from maskloop_core.metrics.matching import match

SPARSE_PX, SPARSE_CORNER_XY = 30_000, (17_321, 9_876)
SEAM_PX = 4
DEGREES = {"crs": "EPSG:4326", "transform": Affine(3e-7, 0, 7.1, 0, -2e-7, 50.7)}


def main(dataset: Path, run: Path | None = None, labelled: Path | None = None, sparse: bool = True) -> None:
    """Give --run for `predict`, or --labelled for `autolabel`. DATASET's images must have one size."""
    samples = read_dataset(dataset).samples
    columns = math.isqrt(len(samples))
    singles = samples[: columns**2]
    rgb, truth = stitch(singles, columns)
    with tempfile.TemporaryDirectory() as scratch:
        images, out = Path(scratch) / "images", Path(scratch) / "out"
        images.mkdir()
        for index, sample in enumerate(singles):
            Image.fromarray(read_rgb(sample.path)).save(images / f"{index}.png", compress_level=1)
        Image.fromarray(rgb).save(images / "mosaic.png", compress_level=1)
        if sparse:
            write_sparse_raster(images / "sparse.tif", rgb)

        # One command labels them all, so that `autolabel` uses one model throughout.
        coco = out / "instances.json"
        if run:
            peak_gb = peak_memory_gb("predict", run, images, "--out", out)
        else:
            peak_gb = peak_memory_gb("autolabel", images, "--labelled", labelled, "--out", coco)
        found = {sample.name: sample for sample in read_dataset(coco).samples}

        found_singly = [found[f"{index}.png"] for index in range(len(singles))]
        shown = {"Taken singly": stitch(found_singly, columns)[1], "Mosaic": found["mosaic.png"].instances}
        if sparse:
            back_xy = np.negative(SPARSE_CORNER_XY).tolist()
            in_raster = found["sparse.tif"].instances
            shown["Sparse raster"] = [replace(each, mask=each.mask.shifted(*back_xy)) for each in in_raster]
        print(f"| {len(singles)} images | F1 | F1 away from the images' borders |\n|---|---|---|")
        for name, instances in shown.items():
            everywhere = f1(truth, instances, lambda _: True)
            inside = f1(truth, instances, partial(is_off_the_seams, singles[0].size_hw))
            print(f"| {name} | {everywhere:.3f} | {inside:.3f} |")
        if sparse:
            for name in ("instances.geojson", "instances.gpkg"):
                print(f"Pixels out of place in {name}: {misplaced_pixels(out / name, found['sparse.tif'])}")
        print(f"Peak memory: {peak_gb:.2f} GB")


def write_sparse_raster(path: Path, rgb: Pixels) -> None:
    """Set the mosaic in no-data, as the 12-bit bands of a multispectral camera, in degrees."""
    red, green, blue = rgb.transpose(2, 0, 1).astype(np.uint16) * 16 + 1
    x0, y0 = SPARSE_CORNER_XY
    layout = {"dtype": "uint16", "nodata": 0, "tiled": True, "sparse_ok": True}
    with rasterio.open(path, "w", "GTiff", SPARSE_PX, SPARSE_PX, 4, **layout, **DEGREES) as file:
        file.descriptions = ("Blue", "Green", "Red", "NIR")
        window = (y0, y0 + rgb.shape[0]), (x0, x0 + rgb.shape[1])
        file.write(np.stack([blue, green, red, 2 * green]), window=window)


def peak_memory_gb(*arguments: object) -> float:
    """Run a maskloop command."""
    process = os.posix_spawn(
        sys.executable, [sys.executable, "-m", "maskloop", *map(str, arguments)], os.environ
    )
    _, status, usage = os.wait4(process, 0)
    if status:
        raise typer.Exit(1)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def f1(true: Sequence[Instance], shown: Sequence[Instance], counts: Callable[[Instance], bool]) -> float:
    partners = match(true, shown)
    matched = sum(counts(true[partner]) for partner in partners if partner is not None)
    spurious = sum(counts(each) for each, partner in zip(shown, partners, strict=True) if partner is None)
    return 2 * matched / (sum(map(counts, true)) + matched + spurious)


def is_off_the_seams(image_hw: tuple[int, int], instance: Instance) -> bool:
    """Where two images meet, halves of two plants can touch, and the labels still call them two."""
    (x0, y0, x1, y1), (height, width) = instance.mask.box_xyxy, image_hw
    same_column = (x0 - SEAM_PX) // width == (x1 + SEAM_PX) // width
    return same_column and (y0 - SEAM_PX) // height == (y1 + SEAM_PX) // height


def misplaced_pixels(path: Path, sample: Sample) -> int:
    """Have GDAL draw each outline back onto the raster's grid, and compare that with its mask."""
    meta, _, geometry, _ = pyogrio.raw.read(path)
    wrong = 0
    for shape, instance in zip(shapely.from_wkb(geometry), sample.instances, strict=True):
        x0, y0, x1, y1 = instance.mask.box_xyxy
        drawn = features.rasterize(
            [warp.transform_geom(meta["crs"], DEGREES["crs"], shape)],
            (y1 - y0 + 2, x1 - x0 + 2),
            transform=DEGREES["transform"] @ Affine.translation(x0 - 1, y0 - 1),
        )
        wrong += np.count_nonzero(drawn != np.pad(instance.mask.crop(), 1))
    return wrong


if __name__ == "__main__":
    typer.run(main)
