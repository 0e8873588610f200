"""Telling from its content what a file of labels is, or else what it seems to be."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Any

from maskloop_core.formats import studio_json, via
from maskloop_core.formats.label_files import load_json
from maskloop_core.images import IMAGE_SUFFIXES
from maskloop_core.images.video import VIDEO_SUFFIXES


class Format(StrEnum):
    COCO = "COCO"
    LABEL_STUDIO = "Label Studio JSON"
    LABELME = "LabelMe"
    VIA = "VIA"
    SUPERVISELY = "Supervisely"
    ISAT = "ISAT"
    CVAT = "CVAT XML"
    VOC_BOXES = "Pascal VOC"
    GIS = "GIS layers"


LAYER_SUFFIXES = (".gpkg", ".shp", ".geojson")
READABLE = f"maskloop reads YOLO, {', '.join(Format)} and folders of masks."

_BY_KEYS = {
    Format.LABELME: {"shapes"},
    Format.COCO: {"images", "categories"},
    Format.SUPERVISELY: {"size", "objects"},
    Format.ISAT: {"info", "objects"},
    Format.GIS: {"type", "features"},
}
_BY_XML_ROOT = {b"annotations": Format.CVAT, b"annotation": Format.VOC_BOXES}
_OTHERS_BY_KEYS = {  # of the document, or of the first record in a list
    "a COCO results list, which names no images": {"image_id"},
    "Create ML labels": {"annotations", "image"},
    "Create ML boxes": {"annotations", "imagefilename"},
    "a Datumaro dataset": {"categories", "items"},
    "a Labelbox export": {"data_row"},
    "an old Labelbox export": {"Labeled Data"},
    "a V7 Darwin export": {"item", "annotations"},
    "a VIA 3 project": {"project", "metadata"},
    "Cityscapes polygons": {"imgHeight", "objects"},
    "one Label Studio task, where an export is a list of them": {"data", "annotations"},
}
_OTHERS_BY_SUFFIXES = {
    "an archive, to be unpacked first": {".7z", ".gz", ".rar", ".tar", ".tgz", ".zip"},
    "a table": {".csv", ".ods", ".parquet", ".tsv", ".xls", ".xlsx"},
    "a GIS file, to be saved as a GeoPackage first": {".dxf", ".fgb", ".gml", ".gpx", ".kml", ".kmz", ".qgz"},
    "part of a shapefile, whose .shp is the file to give": {".cpg", ".dbf", ".prj", ".shx"},
    "an image, not its labels": IMAGE_SUFFIXES,
    "a video, not its labels": VIDEO_SUFFIXES,
    "a model, not labels": {".onnx", ".pt", ".pth", ".safetensors"},
    "TensorFlow records": {".record", ".tfrecord"},
    "arrays, to be saved as PNG masks first": {".h5", ".mat", ".npy", ".npz"},
    "plain text; for YOLO, give the folder that holds data.yaml or classes.txt": {".txt"},
    "YAML without the `names` of a YOLO dataset": {".yaml", ".yml"},
    "JSON of some other program": {".json", ".jsonl", ".ndjson"},
    "XML of some other program": {".xml"},
}


def format_of(file: Path) -> Format | None:
    """Raises MaskloopError for JSON that is damaged."""
    if file.suffix.lower() in LAYER_SUFFIXES:
        return Format.GIS
    opening = _opening(file)
    if opening.startswith(b"<"):
        root = re.search(rb"<(\w+)", re.sub(rb"<!--.*?-->", b"", opening, flags=re.DOTALL))
        return _BY_XML_ROOT.get(root[1]) if root else None
    first = _first_record(file, opening)
    if opening.startswith(b"["):
        return Format.LABEL_STUDIO if studio_json.is_task(first) and "image_id" not in first else None
    known = (format for format, keys in _BY_KEYS.items() if keys <= first.keys())
    return next(known, Format.VIA if via.entries_of(first) else None)


def what_it_seems(file: Path) -> str:
    """Describe a file that is of no format that we read."""
    keys, suffix = _first_record(file, _opening(file)).keys(), file.suffix.lower()
    by_keys = (what for what, needed in _OTHERS_BY_KEYS.items() if needed <= keys)
    by_suffix = (what for what, suffixes in _OTHERS_BY_SUFFIXES.items() if suffix in suffixes)
    return (
        next(by_keys, None) or next(by_suffix, "some other kind of file") if file.stat().st_size else "empty"
    )


def _opening(file: Path) -> bytes:
    """Return the first bytes, less a byte-order mark, the zeros of UTF-16 and leading space."""
    with file.open("rb") as stream:
        return stream.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")


def _first_record(file: Path, opening: bytes) -> dict[str, Any]:
    if file.suffix.lower() in (".jsonl", ".ndjson") or not opening.startswith((b"[", b"{")):
        return {}
    first = next(studio_json.records(file), None) if opening.startswith(b"[") else load_json(file)
    return first if isinstance(first, dict) else {}
