"""What each feature of a vector layer stands for: an object of some class, or a labelled area."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

import shapely

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.formats.builder import DatasetBuilder
from maskloop_core.formats.class_field import choose_class_field
from maskloop_core.formats.drawing import attributes_of
from maskloop_core.formats.locating import StrayLayerError
from maskloop_core.formats.recognising import LAYER_SUFFIXES
from maskloop_core.geo.layers import VectorLayer, read_layers
from maskloop_core.geometry.mask import EMPTY_MASK
from maskloop_core.geometry.polygons import is_rectangle
from maskloop_core.names import class_name
from maskloop_core.reports.measurements import MEASUREMENT_COLUMNS

_AREA_NAME = re.compile(r"(.*[ _-])?label?led[ _-]?areas?", re.IGNORECASE)
_CONTEXT_NAME = re.compile(r"plots?|boundar(y|ies)|aoi", re.IGNORECASE)
_OUR_FIELDS = {*MEASUREMENT_COLUMNS, "raster"}
_FEWEST_BOXES = 10  # nobody outlines this many plants as exact rectangles
_RECTANGLE_SLACK = 0.02


class Role(Enum):
    OBJECT = auto()
    AREA = auto()
    UNKNOWN = auto()  # something that is neither a usable object nor background


@dataclass(frozen=True, slots=True)
class Feature:
    title: str
    role: Role
    shape: shapely.Geometry
    crs_wkt: str | None
    instance: Instance  # without its mask
    raster: str | None = None  # this and `area_m2` are what maskloop wrote, if it did
    area_m2: float | None = None


def read_features(builder: DatasetBuilder, files: Sequence[Path]) -> list[Feature]:
    """Read every layer of the files, and a file of labelled areas beside them."""
    beside = (path for path in sorted(files[0].parent.iterdir()) if path.suffix.lower() in LAYER_SUFFIXES)
    by_stem: dict[Path, Path] = {}
    for file in sorted(
        {*files, *(path for path in beside if _AREA_NAME.fullmatch(path.stem))}, key=_exactness
    ):
        if by_stem.setdefault(file.with_suffix(""), file) != file:
            builder.notes.left_out("another copy of a layer", file.name)
    layers = [(file, layer) for file in by_stem.values() for layer in read_layers(file)]
    features: list[Feature] = []
    for file, layer in layers:
        if (len(layers) > 1 or builder.path.is_dir()) and _CONTEXT_NAME.fullmatch(layer.name):
            builder.notes.left_out("layer that outlines no objects, by its name", layer.name)
        else:
            is_area = bool(_AREA_NAME.fullmatch(layer.name) or _AREA_NAME.fullmatch(file.stem))
            features += _features(builder, layer, is_area)
    if not any(feature.role is Role.OBJECT for feature in features):
        raise StrayLayerError(" ".join([f"{files[0]} outlines no objects.", *builder.notes.sentences()]))
    return features


def _exactness(file: Path) -> tuple[int, Path]:
    return {".gpkg": 0, ".shp": 1}.get(file.suffix.lower(), 2), file


def _features(builder: DatasetBuilder, layer: VectorLayer, is_area: bool) -> Iterator[Feature]:
    rows = [dict(attributes_of(fields)) for fields in layer.fields]
    is_ours = any("provenance" in row for row in rows)
    field = None if is_area else choose_class_field(rows, builder.class_field, f"The layer {layer.name}")
    labels = {row[field] for row in rows if field in row} if field else set()
    labels = {label for label in labels if not _AREA_NAME.fullmatch(str(label))} or {layer.name}
    default = labels.pop() if len(labels) == 1 else None
    are_boxes = not (is_area or is_ours) and _are_boxes(layer)
    if are_boxes:
        builder.notes.add("Read as boxes, since every polygon is a rectangle", layer.name)

    for number, (shape, row) in enumerate(zip(layer.shapes, rows, strict=True), start=1):
        title, label = f"{layer.name} {number}", row.pop(field or "", default)
        if shape is None or shape.is_empty:
            builder.notes.left_out("feature without a shape", title)
            continue
        dimensions = shapely.get_dimensions(shape)
        if dimensions == 2:
            shape = shapely.make_valid(shape, method="structure", keep_collapsed=False)
        if dimensions == 2 and (is_area or _AREA_NAME.fullmatch(str(label))):
            role = Role.AREA
        elif label is None or dimensions == 1 or is_area:
            builder.notes.left_out(
                "feature without a class" if label is None else "shape that outlines no object", title
            )
            role = Role.UNKNOWN
        else:
            role = Role.OBJECT
        ours = {name: row.pop(name) for name in _OUR_FIELDS if is_ours and name in row}
        instance = Instance(
            class_name(str(label)),
            EMPTY_MASK,
            Provenance(str(ours["provenance"]))
            if ours.get("provenance") in list(Provenance)
            else Provenance.DRAWN,
            _number(ours.get("score")),
            box_only=are_boxes or bool(dimensions == 0),
            attributes=tuple(row.items()),
        )
        raster = str(ours["raster"]) if "raster" in ours else None
        for part in shapely.get_parts(shape) if dimensions == 0 else [shape]:
            yield Feature(title, role, part, layer.crs_wkt, instance, raster, _number(ours.get("area_m2")))


def _are_boxes(layer: VectorLayer) -> bool:
    outlines = (shapely.get_coordinates(shape) for shape in layer.shapes if shape is not None)
    return len(layer.shapes) >= _FEWEST_BOXES and all(
        is_rectangle(ring, _RECTANGLE_SLACK) for ring in outlines
    )


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
