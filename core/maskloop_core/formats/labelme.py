"""LabelMe and X-AnyLabeling: a JSON file for each image, with shapes in pixels."""

import base64
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from maskloop_core.dataset import Dataset, Instance, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import DatasetBuilder
from maskloop_core.formats.drawing import Drawing, attributes_of
from maskloop_core.formats.label_files import load_json, scratch_folder
from maskloop_core.formats.locating import ImageFinder
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.polygons import Ring, box_to_ring, ellipse_to_ring
from maskloop_core.names import UniqueNames, class_name, reference_path

_BOXES = ("rectangle", "rotation", "oriented_rectangle")
_AREAS = ("polygon", "quadrilateral", "circle", "mask", *_BOXES)
_MARKS = ("point", "points", "line", "linestrip")


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    finder = builder.finder(builder.folder)
    for file in builder.each(files):
        with builder.one_image(file.name):
            document = load_json(file)
            image = _image_of(document, file, finder)
            drawing = Drawing(image, document.get("imageHeight"), document.get("imageWidth"))
            for shape in document["shapes"]:
                _draw(drawing, shape)
            builder.add_drawing(drawing, builder.split_by_folder(file))
    builder.note_images_without(files)
    return builder.dataset()


def _image_of(document: dict[str, Any], file: Path, finder: ImageFinder) -> Path:
    """Prefer the embedded image, as LabelMe does: it is what was labelled, whatever was renamed since."""
    if not document.get("imageData"):
        return finder.find_for(file, document.get("imagePath"))
    stated = reference_path(document.get("imagePath") or f"{file.stem}.png")
    path = scratch_folder() / UniqueNames().claim(stated.name)
    path.write_bytes(base64.b64decode(document["imageData"]))
    return path


def _draw(drawing: Drawing, shape: dict[str, Any]) -> None:
    label, kind = class_name(shape["label"]), shape.get("shape_type") or "polygon"
    if kind in _MARKS:
        drawing.mark(label, kind)
    elif label == "__ignore__":
        drawing.ignore(_mask(drawing, shape, kind))
    elif label == "_background_":  # how LabelMe's users cut holes in what they drew before
        drawing.erase(_mask(drawing, shape, kind))
    else:
        # X-AnyLabeling keeps the score of a shape that a model proposed.
        score = None if shape.get("score") is None else float(shape["score"])
        provenance = Provenance.DRAWN if score is None else Provenance.APPROVED
        fields = {**(shape.get("flags") or {}), **(shape.get("attributes") or {})}
        attributes = attributes_of(fields | {"description": shape.get("description")})
        instance = Instance(label, _mask(drawing, shape, kind), provenance, score, kind in _BOXES, attributes)
        drawing.add(instance, shape.get("group_id"))


def _mask(drawing: Drawing, shape: dict[str, Any], kind: str) -> Mask:
    if kind not in _AREAS:
        raise MaskloopError(f"{kind!r:.40} is not a known shape_type")
    points: Ring = np.array(shape["points"], float).reshape(-1, 2)
    if kind == "mask":
        x0, y0 = map(int, points.min(axis=0))
        return drawing.paste(base64.b64decode(shape["mask"]), (x0, y0))
    if kind == "circle":
        radius = math.dist(*points)
        points = ellipse_to_ring(radius, radius) + points[0]
    elif kind == "rectangle":
        points = box_to_ring(*points.min(axis=0), *points.max(axis=0))
    return drawing.fill(points)
