"""LabelMe and X-AnyLabeling: a JSON file for each image, with shapes in pixels."""

import base64
import io
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.locating import ImageFinder, MissingImageError
from maskloop_core.formats.source import Source, declared_size_hw, fitted, load_json
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.polygons import Ring, box_to_ring, ellipse_to_ring, ring_to_mask
from maskloop_core.images import MAX_IMAGE_PIXELS, find_images, read_size_hw
from maskloop_core.names import UniqueNames, class_name, reference_path

_BOXES = ("rectangle", "rotation", "oriented_rectangle")
_AREAS = ("polygon", "quadrilateral", "circle", "mask", *_BOXES)
_MARKS = ("point", "points", "line", "linestrip")


def read(source: Source, files: Sequence[Path]) -> Dataset:
    finder = source.finder(source.path if source.path.is_dir() else source.path.parent)
    named = set()
    for file in source.each(files):
        with source.one_image(file.name):
            document = load_json(file)
            path = _image_of(document, file, finder)
            named.add(path.stem)
            size_hw = read_size_hw(path)
            drawn_hw = declared_size_hw(document.get("imageHeight"), document.get("imageWidth"), size_hw)
            instances = _instances(source, document["shapes"], drawn_hw, path.name)
            split = source.split_by_folder(file)
            source.add(fitted(Sample(path.name, path, size_hw, instances, split=split), drawn_hw))
    named.update(file.stem for file in files)
    for image in find_images(source.path) if source.path.is_dir() else ():
        if image.stem not in named:
            source.notes.left_out("not labelled", image.name)
    return source.dataset()


def _image_of(document: dict[str, Any], file: Path, finder: ImageFinder) -> Path:
    """Prefer the embedded image, as LabelMe does: it is what was labelled, whatever was renamed since."""
    stated = reference_path(document.get("imagePath") or f"{file.stem}.png")
    if document.get("imageData"):
        path = Path(tempfile.mkdtemp(dir=_embedded_images().name)) / UniqueNames().claim(stated.name)
        path.write_bytes(base64.b64decode(document["imageData"]))
        return path
    beside = file.with_suffix(stated.suffix)
    try:
        return beside if beside != file and beside.is_file() else finder.find(str(stated), near=file)
    except MissingImageError:
        raise MissingImageError(f"{stated} of {file.name}") from None


@cache
def _embedded_images() -> tempfile.TemporaryDirectory[str]:
    """Samples refer to image files, so these last until the process ends."""
    return tempfile.TemporaryDirectory(prefix="maskloop-")


def _instances(
    source: Source, shapes: list[dict[str, Any]], size_hw: tuple[int, int], image_name: str
) -> tuple[Instance, ...]:
    objects: dict[object, Instance] = {}
    for position, shape in enumerate(shapes):
        label, kind = class_name(shape["label"]), shape.get("shape_type") or "polygon"
        if kind in _MARKS or label == "__ignore__":
            source.notes.left_out("shape that outlines no object", f"{label} ({kind}) in {image_name}")
            continue
        mask = _mask(shape, kind, size_hw)
        if label == "_background_":  # how LabelMe's users cut holes in what they drew before
            objects = {key: replace(old, mask=_without(old.mask, mask)) for key, old in objects.items()}
            continue
        # X-AnyLabeling keeps the score of a shape that a model proposed.
        score = None if shape.get("score") is None else float(shape["score"])
        provenance = Provenance.DRAWN if score is None else Provenance.APPROVED
        new = Instance(label, mask, provenance, score, box_only=kind in _BOXES)
        key = position if shape.get("group_id") is None else (label, shape["group_id"])
        objects[key] = _joined(objects[key], new) if key in objects else new
    return tuple(objects.values())


def _joined(first: Instance, second: Instance) -> Instance:
    if first.box_only != second.box_only:  # a box grouped with an outline only frames it
        return second if first.box_only else first
    return replace(first, mask=first.mask | second.mask)


def _without(mask: Mask, hole: Mask) -> Mask:
    return Mask.from_array(mask.crop() & ~hole.within(mask.box_xyxy), mask.box_xyxy[:2])


def _mask(shape: dict[str, Any], kind: str, size_hw: tuple[int, int]) -> Mask:
    if kind not in _AREAS:
        raise MaskloopError(f"{kind!r:.40} is not a known shape_type")
    points: Ring = np.array(shape["points"], float).reshape(-1, 2)
    if kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as patch:
            if patch.width * patch.height > MAX_IMAGE_PIXELS:
                raise MaskloopError(f"a mask has more than {MAX_IMAGE_PIXELS:,} pixels")
            x0, y0 = map(int, points.min(axis=0))
            return Mask.from_array(np.asarray(patch.convert("L")), (x0, y0)).clipped(Window.whole(size_hw))
    if kind == "circle":
        radius = math.dist(*points)
        points = ellipse_to_ring(radius, radius) + points[0]
    elif kind == "rectangle":
        points = box_to_ring(*points.min(axis=0), *points.max(axis=0))
    return ring_to_mask(points, size_hw)
