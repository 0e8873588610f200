"""VGG Image Annotator 1 and 2: one JSON file, as an export of annotations or as a saved project."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from maskloop_core.dataset import Dataset, Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import NO_SHAPES, DatasetBuilder
from maskloop_core.formats.class_field import Fields, choose_class_field
from maskloop_core.formats.drawing import Drawing, attributes_of, turned
from maskloop_core.formats.label_files import load_json
from maskloop_core.geometry.polygons import Ring, box_to_ring, ellipse_to_ring
from maskloop_core.names import split_named_by

Entry = dict[str, Any]

_ONLY_CLASS = "object"
_CLOSED_SHARE = 0.1  # a line whose ends are nearer than this share of its length was meant as an outline


def entries_of(document: Any) -> list[Entry]:
    """Return the entry of each image: none if the document is not VIA's."""
    if not isinstance(document, dict):
        return []
    entries = document.get("_via_img_metadata", document).values()
    return [entry for entry in entries if isinstance(entry, dict) and {"filename", "regions"} <= entry.keys()]


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    entries = {file: entries_of(load_json(file)) for file in files}
    fields = [_fields(region) for file in files for entry in entries[file] for region in _regions(entry)]
    field = choose_class_field(fields, builder.class_field, files[0].name)
    labels = {each[field] for each in fields if field and field in each} or {_ONLY_CLASS}
    default = labels.pop() if len(labels) == 1 else None
    for file in files:
        finder, split = (
            builder.finder(file.parent),
            split_named_by(file.stem) or builder.split_by_folder(file),
        )
        for entry in builder.each(entries[file]):
            with builder.one_image(entry["filename"]):
                if not _regions(entry):
                    builder.notes.left_out(NO_SHAPES, entry["filename"])
                    continue
                drawing = Drawing(finder.find(entry["filename"], near=file))
                for region in _regions(entry):
                    _draw(drawing, region, field, default)
                builder.add_drawing(drawing, split)
    return builder.dataset()


def _regions(entry: Entry) -> list[Entry]:
    """VIA 1 numbers them in a dictionary, and VIA 2 leaves a null where one was deleted."""
    regions = entry["regions"] or ()
    return list(filter(None, regions.values() if isinstance(regions, dict) else regions))


def _fields(region: Entry) -> Fields:
    return dict(attributes_of(region.get("region_attributes")))


def _draw(drawing: Drawing, region: Entry, field: str | None, default: str | None) -> None:
    shape, others = region["shape_attributes"], dict(_fields(region))
    label = others.pop(field or "", default)
    if label is None:
        raise MaskloopError(f"a region has no {field!r}")
    if (ring := _ring(shape)) is None:
        drawing.mark(label, shape["name"])
    else:
        is_box = shape["name"] == "rect"
        drawing.add(Instance(label, drawing.fill(ring), box_only=is_box, attributes=tuple(others.items())))


def _ring(shape: Entry) -> Ring | None:
    def numbers(*keys: str) -> list[float]:
        return [float(shape[key]) for key in keys]

    match shape["name"]:
        case "polygon" | "polyline" as kind:
            points = np.array([shape["all_points_x"], shape["all_points_y"]], float).T
            length = np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
            is_closed = kind == "polygon" or math.dist(points[0], points[-1]) < _CLOSED_SHARE * length
            return points if is_closed else None
        case "rect":
            x, y, width, height = numbers("x", "y", "width", "height")
            return box_to_ring(x, y, x + width, y + height)
        case "circle":
            return ellipse_to_ring(*numbers("r", "r")) + numbers("cx", "cy")
        case "ellipse":
            upright = ellipse_to_ring(*numbers("rx", "ry"))
            return turned(upright, float(shape.get("theta") or 0), (0, 0)) + numbers("cx", "cy")
        case "point":
            return None
    raise MaskloopError(f"{shape['name']!r:.40} is not a known shape")
