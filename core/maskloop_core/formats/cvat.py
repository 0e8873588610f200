"""CVAT's own XML, for images or for video. Shapes are in pixels."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from maskloop_core.dataset import Dataset, Instance, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import NO_SHAPES, DatasetBuilder
from maskloop_core.formats.drawing import Drawing, attributes_of, turned
from maskloop_core.formats.fitting import declared_size_hw
from maskloop_core.formats.label_files import load_xml
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.polygons import box_to_ring, ellipse_to_ring
from maskloop_core.geometry.rle import bounds_to_mask
from maskloop_core.names import split_named_by

_MARKS = ("points", "polyline", "cuboid", "skeleton")


class _Frame(NamedTuple):
    name: str
    facts: dict[str, str]  # height, width and subset
    shapes: list[Element]


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    classes = []
    for file in files:
        root, finder = load_xml(file), builder.finder(file.parent)
        for label in root.iterfind("meta/*/labels/label"):
            if label.findtext("type") not in (*_MARKS, "tag"):
                classes.append(label.findtext("name", ""))
        for name, facts, shapes in builder.each([*_images(root), *_video_frames(root)]):
            with builder.one_image(name):
                if not shapes:
                    builder.notes.left_out(NO_SHAPES, name)
                    continue
                subset = facts.get("subset", "")
                # A project's export has a folder of images for each subset.
                image = finder.find(f"{subset}/{name}" if subset else name, near=file)
                drawing = Drawing(image, facts.get("height"), facts.get("width"))
                for shape in sorted(shapes, key=_depth):
                    _draw(drawing, shape)
                split = split_named_by(subset) or split_named_by(file.stem) or builder.split_by_folder(file)
                builder.add_drawing(drawing, split)
    return builder.dataset(name for name in classes if name != "background")


def _images(root: Element) -> Iterator[_Frame]:
    for image in root.iterfind("image"):
        yield _Frame(image.attrib["name"], image.attrib, [shape for shape in image if shape.tag != "tag"])


def _video_frames(root: Element) -> Iterator[_Frame]:
    """Deal the shapes of each track out to their frames, which CVAT saves under their numbers."""
    size = {side.tag: side.text or "" for side in root.iterfind("meta//original_size/*")}
    frames: dict[tuple[str, int], list[Element]] = {}
    for track in root.iterfind("track"):
        for shape in track:
            if "frame" in shape.attrib and shape.get("outside") != "1":
                shape.attrib = track.attrib | shape.attrib
                frames.setdefault((track.get("subset", ""), int(shape.attrib["frame"])), []).append(shape)
    for (subset, number), shapes in sorted(frames.items()):
        yield _Frame(f"frame_{number:06}.png", size | {"subset": subset}, shapes)


def _depth(shape: Element) -> tuple[float, bool]:
    """A background that shares the objects' layer lies under them."""
    return float(shape.get("z_order") or 0), shape.get("label") != "background"


def _draw(drawing: Drawing, shape: Element) -> None:
    label = shape.attrib["label"]
    if shape.tag in _MARKS:
        drawing.mark(label, shape.tag)
    elif label == "background":  # how CVAT's users cut holes in the layers below
        drawing.erase(_mask(drawing, shape))
    else:
        fields = {entry.attrib["name"]: entry.text for entry in shape.iterfind("attribute")}
        attributes = attributes_of(fields | {"occluded": shape.get("occluded") == "1" or None})
        provenance = Provenance.APPROVED if shape.get("source") == "auto" else Provenance.DRAWN
        instance = Instance(label, _mask(drawing, shape), provenance, None, shape.tag == "box", attributes)
        drawing.add(instance, int(shape.get("group_id") or 0) or None)


def _mask(drawing: Drawing, shape: Element) -> Mask:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    match shape.tag:
        case "polygon":
            points = filter(str.strip, shape.attrib["points"].split(";"))
            return drawing.fill([(float(x), float(y)) for x, y in (point.split(",") for point in points)])
        case "mask":
            patch_hw = declared_size_hw(shape.attrib["height"], shape.attrib["width"], drawing.size_hw)
            left, top = map(int, numbers("left", "top"))
            patch = _decoded(np.array(shape.attrib["rle"].split(","), np.int64), patch_hw)
            return patch.shifted(left, top).clipped(Window.whole(drawing.size_hw))
        case "box":
            ring = box_to_ring(*numbers("xtl", "ytl", "xbr", "ybr"))
        case "ellipse":
            ring = ellipse_to_ring(*numbers("rx", "ry")) + numbers("cx", "cy")
        case _:
            raise MaskloopError(f"{shape.tag!r:.40} is not a known shape")
    return drawing.fill(turned(ring, math.radians(float(shape.get("rotation") or 0)), ring.mean(axis=0)))


def _decoded(lengths: np.ndarray, size_hw: tuple[int, int]) -> Mask:
    """The runs go row by row, and begin with the background."""
    pixels = math.prod(size_hw)
    if ((lengths < 0) | (lengths > pixels)).any() or lengths.sum() != pixels:
        raise MaskloopError(f"a mask does not add up to {size_hw[1]}x{size_hw[0]} pixels")
    return bounds_to_mask(np.cumsum(lengths)[: len(lengths) // 2 * 2], size_hw)
