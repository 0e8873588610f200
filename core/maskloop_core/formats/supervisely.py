"""Supervisely and Dataset Ninja: `ann/NAME.json` for each `img/NAME`, and the classes in `meta.json`."""

import base64
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from maskloop_core.dataset import Dataset, Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import NO_SHAPES, DatasetBuilder
from maskloop_core.formats.drawing import Drawing, attributes_of
from maskloop_core.formats.label_files import load_json
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.polygons import box_to_ring

META = "meta.json"
MAX_BITMAP_BYTES = 64_000_000
_MARKS = ("point", "line", "graph", "cuboid")
_FRAMES_WITHIN_PX = 2


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    finder = cache(builder.finder)
    for file in builder.each(files):
        with builder.one_image(file.name):
            document = load_json(file)
            if not document["objects"]:
                builder.notes.left_out(NO_SHAPES, file.stem)
                continue
            image = finder(file.parent).find_for(file, file.stem)
            drawing = Drawing(image, document["size"]["height"], document["size"]["width"])
            _draw(drawing, document["objects"])
            builder.add_drawing(drawing, builder.split_by_folder(file))
    builder.note_images_without(files)
    meta = files[0].absolute().parent.parent.parent / META
    classes = load_json(meta).get("classes", ()) if meta.is_file() else ()
    return builder.dataset(entry["title"] for entry in classes if entry.get("shape") not in _MARKS)


def _draw(drawing: Drawing, shapes: list[dict[str, Any]]) -> None:
    instances = []
    for shape in shapes:
        kind = shape.get("geometryType") or ("bitmap" if shape.get("bitmap") else "polygon")
        if kind in _MARKS:
            drawing.mark(shape["classTitle"], kind)
            continue
        tags = {
            tag["name"]: True if tag.get("value") is None else tag["value"] for tag in shape.get("tags") or ()
        }
        mask = _mask(drawing, shape, kind)
        instances.append(
            Instance(shape["classTitle"], mask, box_only=kind == "rectangle", attributes=attributes_of(tags))
        )
    # Dataset Ninja repeats each outline as a box.
    outlined = np.array([i.mask.box_xyxy for i in instances if not i.box_only]).reshape(-1, 4)
    for instance in instances:
        repeats = (
            instance.box_only
            and (np.abs(outlined - instance.mask.box_xyxy) <= _FRAMES_WITHIN_PX).all(axis=1).any()
        )
        if not repeats:
            drawing.add(instance)


def _mask(drawing: Drawing, shape: dict[str, Any], kind: str) -> Mask:
    if kind in ("bitmap", "alpha_mask"):
        x0, y0 = map(int, shape["bitmap"]["origin"])
        return drawing.paste(_png(base64.b64decode(shape["bitmap"]["data"])), (x0, y0))
    if kind not in ("polygon", "rectangle"):
        raise MaskloopError(f"{kind!r:.40} is not a known geometryType")
    points = np.array(shape["points"]["exterior"], float)
    if kind == "rectangle":  # its first and last pixels
        return drawing.fill(box_to_ring(*points.min(axis=0), *points.max(axis=0) + 1))
    return drawing.fill(points, *shape["points"].get("interior") or ())


def _png(data: bytes) -> bytes:
    if data.startswith(b"\x89PNG"):
        return data
    try:
        png = (inflater := zlib.decompressobj()).decompress(data, MAX_BITMAP_BYTES)
    except zlib.error as error:
        raise MaskloopError(f"a bitmap is damaged ({error})") from error
    if inflater.unconsumed_tail:
        raise MaskloopError(f"a bitmap has more than {MAX_BITMAP_BYTES:,} bytes")
    return png
