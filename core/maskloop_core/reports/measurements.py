"""What the masks are for: each object's size and colour, and each image's count and cover of every class."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import cv2
import numpy as np
import shapely

from maskloop_core.dataset import Instance, Sample
from maskloop_core.geo.mosaic import Mosaic
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.shape import EDGE_PX, perimeter, rotated_rectangle, touches_edge
from maskloop_core.images import Pixels
from maskloop_core.notes import Notes
from maskloop_core.reports.tables import Degrees, rounded
from maskloop_core.reports.units import Scale, Units
from maskloop_core.tiling.merge import hull
from maskloop_core.tiling.seams import OBJECT_ID

MEASUREMENT_COLUMNS: dict[str, type] = {
    "image": str,
    "instance": int,
    "class": str,
    "score": float,
    "centre_x": float,
    "centre_y": float,
    "area_px": int,
    "length_px": float,
    "width_px": float,
    **dict.fromkeys(("area_m2", "length_m", "width_m"), float),
    "id": int,
    **dict.fromkeys(("perimeter_px", "perimeter_m", "mean_red", "mean_green", "mean_blue"), float),
    "touches_edge": bool,
    "provenance": str,
    "longitude": float,
    "latitude": float,
    "scale": str,
}
SUMMARY_COLUMNS = ("image", "class", "count", "area_px", "area_m2", "cover", "share", "scale")
_MAP_COLUMNS = ("raster", "fid", "geom")
_BLOCK_PX = 2048
_MOST_PIXELS = 32_000_000  # read at once for the colours; a larger object is read reduced
_NO_DATA_PX = 5  # black pixels beside an object, more than a deep shadow has

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Measured:
    """An image, and a row for each of its instances. Tables, maps and overlays are all made from this."""

    mosaic: Mosaic
    scale: Scale | None
    rows: list[Row]

    def summary(self, classes: Sequence[str]) -> Iterator[Row]:
        """Yield a row for each class."""
        mosaic, scale = self.mosaic, self.scale
        counts = Counter(instance.label for instance in mosaic.instances)
        areas = visible_areas(mosaic.instances, classes)
        imaged = max(mosaic.imaged_px, sum(areas), 1)
        pixel_m2 = scale and scale.pixel_m2(mosaic.extent)
        for label, area in zip(classes, areas, strict=True):
            area_m2, share = area * pixel_m2 if pixel_m2 else None, area / sum(areas) if any(areas) else None
            cells = (
                mosaic.name,
                label,
                counts[label],
                area,
                area_m2,
                area / imaged,
                share,
                scale and scale.basis,
            )
            yield dict(zip(SUMMARY_COLUMNS, cells, strict=True))


def measure(sample: Sample, *, rgb: Pixels | None = None) -> list[Row]:
    """Return a row of `measurements.csv` for each instance. Given the pixels, the sample needs no file."""
    mosaic = Mosaic.of(sample, rgb)
    return measure_mosaic(mosaic, None if rgb is not None else Units().scale(mosaic, Notes())).rows


def measure_mosaic(
    mosaic: Mosaic, scale: Scale | None, first_id: int = 1, *, colours: bool = True
) -> Measured:
    rows = []
    for index, instance in enumerate(mosaic.instances):
        x, y, length, width = rotated_rectangle(instance.mask)
        row: Row = dict.fromkeys(MEASUREMENT_COLUMNS) | {
            "image": mosaic.name,
            "instance": index + 1,
            "id": first_id + index,
            "class": instance.label,
            "score": None if instance.score is None else round(float(instance.score), 4),
            "provenance": instance.provenance.value,
            "centre_x": x,
            "centre_y": y,
            "area_px": instance.mask.area,
            "length_px": length,
            "width_px": width,
            "perimeter_px": perimeter(instance.mask),
            "touches_edge": touches_edge(instance.mask, mosaic.extent),
        }
        if instance.point_only:
            row |= dict.fromkeys(("area_px", "length_px", "width_px", "perimeter_px"))
        for name, value in instance.attributes:
            if name != OBJECT_ID:
                row[
                    f"attribute_{name}" if name.lower() in (*MEASUREMENT_COLUMNS, *_MAP_COLUMNS) else name
                ] = value
        rows.append(row)
    if scale and rows:
        _add_real_units(rows, mosaic.instances, scale)
    if colours and mosaic.has_pixels:
        _add_colours(rows, mosaic)
    for row in rows:  # rounded here, so that every file holds the same figures
        row |= {column: rounded(value) for column, value in row.items() if type(value) is float}
    return Measured(replace(mosaic, rgb=None), scale, rows)


def columns_of(rows: Sequence[Row]) -> dict[str, type]:
    """Return the fixed columns, then one for each attribute that a region has."""
    columns = dict(MEASUREMENT_COLUMNS)
    for row in rows:
        for column in list(row)[len(MEASUREMENT_COLUMNS) :]:
            is_number = type(row[column]) in (int, float) and columns.get(column) is not str
            columns[column] = float if is_number else str
    return columns


def visible_areas(instances: Sequence[Instance], classes: Sequence[str]) -> list[int]:
    """Count each class's pixels. A pixel counts once, for the smallest object on it."""
    blocks = defaultdict(list)
    for instance in instances:
        x0, y0, x1, y1 = (edge // _BLOCK_PX for edge in instance.mask.box_xyxy)
        for column, row in product(range(x0, x1 + 1), range(y0, y1 + 1)):
            block = Window(*(_BLOCK_PX * edge for edge in (column, row, column + 1, row + 1)))
            blocks[block].append(instance)
    areas = np.zeros(len(classes) + 1, np.int64)
    for block, members in blocks.items():
        if used := block.intersection(hull([member.mask.box_xyxy for member in members])):
            areas += np.bincount(label_map(members, classes, used).ravel(), minlength=len(areas))
    return areas[1:].tolist()


def _add_real_units(rows: list[Row], instances: Sequence[Instance], scale: Scale) -> None:
    centres_xy = np.array([(row["centre_x"], row["centre_y"]) for row in rows])
    for row, instance, axes in zip(rows, instances, scale.axes_m(centres_xy), strict=True):
        if instance.point_only:
            continue
        row["length_m"], row["width_m"] = rotated_rectangle(instance.mask, axes)[2:]
        row["area_m2"] = instance.mask.area * abs(float(np.linalg.det(axes)))
        row["perimeter_m"] = perimeter(instance.mask, axes)
        row["scale"] = scale.basis.value
    if scale.source:
        from maskloop_core.geo.earth import WGS84, pixels_to_crs  # GDAL takes a while to load

        places = shapely.get_coordinates(pixels_to_crs(shapely.points(centres_xy), scale.source, WGS84))
        for row, place in zip(rows, places.tolist(), strict=True):
            row["longitude"], row["latitude"] = (Degrees(round(part, 8)) for part in place)


def _add_colours(rows: list[Row], mosaic: Mosaic) -> None:
    """Also mark what touches a raster's no-data, which is the edge that an orthomosaic really has."""
    neighbours = defaultdict(list)
    for row, instance in zip(rows, mosaic.instances, strict=True):
        box = instance.mask.box_xyxy
        neighbours[box.y0 // _BLOCK_PX, box.x0 // _BLOCK_PX].append((row, instance.mask))
    for _, members in sorted(neighbours.items()):
        window = hull([mask.box_xyxy for _, mask in members]).grown(EDGE_PX)
        step = math.ceil(math.sqrt(math.prod(window.size_hw) / _MOST_PIXELS))
        rgb = mosaic.read(window, 1 / step)
        for row, mask in members:
            patch, inside = _patch(rgb, window, step, mask)
            colour = np.round(cv2.mean(patch, inside), 1)[:3].tolist()
            row["mean_red"], row["mean_green"], row["mean_blue"] = colour
            if mosaic.source and not row["touches_edge"]:
                beside = cv2.dilate(inside, np.ones((2 * EDGE_PX + 1,) * 2, np.uint8)) > inside
                row["touches_edge"] = bool((~patch[beside].any(axis=1)).sum() >= _NO_DATA_PX)


def _patch(rgb: Pixels, window: Window, step: int, mask: Mask) -> tuple[Pixels, np.ndarray]:
    """Cut a mask and its surroundings out of `rgb`, which shows `window` reduced `step` times."""
    box = mask.box_xyxy.grown(EDGE_PX)
    x0, y0, x1, y1 = (edge // step for edge in box.shifted(-window.x0, -window.y0))
    patch, inside = rgb[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)], mask.within(box).view(np.uint8)
    return patch, cv2.resize(inside, patch.shape[1::-1], interpolation=cv2.INTER_NEAREST)
