"""What the masks are for: each object's size, and each image's count, cover and share of every class."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.geo.placement import ground_resolution_m
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import as_raster
from maskloop_core.reports.tables import write_table

MEASUREMENT_COLUMNS = (
    *("image", "instance", "class", "score", "centre_x", "centre_y"),
    *("area_px", "length_px", "width_px", "area_m2", "length_m", "width_m"),
)
SUMMARY_COLUMNS = ("image", "class", "count", "area_px", "area_m2", "cover", "share")
_BLOCK_PX = 2048
_PIXEL_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.int32)

Row = tuple[object, ...]


def write_tables(dataset: Dataset, folder: Path, resolution_m: float | None = None) -> None:
    """Write `measurements.csv` and `summary.csv`. A georeferenced image gives its own resolution.

    Frames overlap on the ground, so nothing is summed across images.
    """
    scaled = [
        (sample, resolution_m or (ground_resolution_m(sample.path) if sample.path.is_file() else None))
        for sample in dataset.samples
    ]
    measurements = (row for sample, metres in scaled for row in _measurements(sample, metres))
    write_table(folder / "measurements.csv", MEASUREMENT_COLUMNS, measurements)
    summary = (row for sample, metres in scaled for row in _summary(sample, dataset.classes, metres))
    write_table(folder / "summary.csv", SUMMARY_COLUMNS, summary)


def rotated_rectangle(mask: Mask) -> tuple[float, float, float, float]:
    """Return the centre's x and y, the length and the width of the smallest rectangle round whole pixels."""
    outlines, _ = cv2.findContours(mask.crop().view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = cv2.convexHull(np.concatenate(outlines)) + _PIXEL_CORNERS
    (x, y), sides, _ = cv2.minAreaRect(corners.reshape(-1, 2))
    return x + mask.box_xyxy.x0, y + mask.box_xyxy.y0, max(sides), min(sides)


def visible_areas(instances: Sequence[Instance], classes: Sequence[str]) -> list[int]:
    """Count each class's pixels. A pixel counts once, for the smallest object on it."""
    blocks = defaultdict(list)
    for instance in instances:
        x0, y0, x1, y1 = (edge // _BLOCK_PX for edge in instance.mask.box_xyxy)
        for column, row in product(range(x0, x1 + 1), range(y0, y1 + 1)):
            blocks[Window(*(_BLOCK_PX * edge for edge in (column, row, column + 1, row + 1)))].append(
                instance
            )
    areas = np.zeros(len(classes) + 1, np.int64)
    for block, members in blocks.items():
        boxes = np.array([member.mask.box_xyxy for member in members])
        if used := block.intersection(Window(*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))):
            areas += np.bincount(label_map(members, classes, used).ravel(), minlength=len(areas))
    return areas[1:].tolist()


def _measurements(sample: Sample, metres: float | None) -> Iterator[Row]:
    for number, instance in enumerate((i for i in sample.instances if i.mask), start=1):
        x, y, length, width = rotated_rectangle(instance.mask)
        area = instance.mask.area
        on_the_ground = (area * metres**2, length * metres, width * metres) if metres else (None,) * 3
        yield sample.name, number, instance.label, instance.score, x, y, area, length, width, *on_the_ground


def _summary(sample: Sample, classes: Sequence[str], metres: float | None) -> Iterator[Row]:
    counts = Counter(instance.label for instance in sample.instances if instance.mask)
    areas = visible_areas(sample.instances, classes)
    raster = as_raster(sample.path) if sample.path.is_file() else None  # a video's frame is no file
    imaged = max(math.prod(sample.size_hw) * (raster.data_share if raster else 1), sum(areas), 1)
    for label, area in zip(classes, areas, strict=True):
        share = area / sum(areas) if any(areas) else None
        yield (
            sample.name,
            label,
            counts[label],
            area,
            area * metres**2 if metres else None,
            area / imaged,
            share,
        )
