"""Runs inside Label Studio: has maskloop restate the annotations before the Export button converts them."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable
from copy import copy, deepcopy
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import IO, Any
from urllib.parse import unquote

import requests
from data_export.models import DataExport
from label_studio_sdk.converter import converter
from PIL import ExifTags, Image, ImageOps
from projects.models import Project
from rest_framework.exceptions import APIException

from . import PLAIN_TASKS_ROUTE

Export = tuple[IO[bytes], str, str]  # the file, its content type and its name

_TASKS_PER_REQUEST = 20
_TIMEOUT_S = 300
_stock_export: Callable[..., Export] = DataExport.generate_export_file


def install() -> None:
    DataExport.generate_export_file = staticmethod(_export)
    # The converter would measure a photo as it is stored, although its regions are upright.
    converter.Image = SimpleNamespace(open=_open_upright)


def _export(project: Project, tasks: list[dict], format: str, *positional: Any, **named: Any) -> Export:
    backend = project.ml_backends.filter(title__startswith="maskloop").first()
    if backend is None or not format.startswith(("COCO", "YOLO", "VOC")):
        return _stock_export(project, tasks, format, *positional, **named)
    plain, left_out = [], []
    for start in range(0, len(tasks), _TASKS_PER_REQUEST):
        batch: list[dict] = [task | {"drafts": []} for task in tasks[start : start + _TASKS_PER_REQUEST]]
        as_boxes = format.startswith(("VOC", "YOLO_OBB"))
        question = {"tasks": batch, "label_config": project.label_config, "as_boxes": as_boxes}
        try:
            answer = backend.api.post(
                backend.url.rstrip("/") + PLAIN_TASKS_ROUTE, json=question, timeout=_TIMEOUT_S
            )
            answer.raise_for_status()
        except requests.RequestException as error:
            raise APIException(
                "This format needs maskloop, which does not answer; see `maskloop doctor`."
            ) from error
        plain += answer.json()["tasks"]
        left_out += answer.json()["left_out"]
    if left_out and not plain:
        raise APIException("There is nothing to export. " + left_out[0])
    if format in ("YOLO", "YOLO_OBB") and _has_namesakes(project, plain):
        format += "_WITH_IMAGES"  # only then are files named apart, and no label file overwrites another
    file, content_type, name = _stock_export(_with_only_classes(project), plain, format, *positional, **named)
    return _with_note(file, left_out) if left_out and name.endswith(".zip") else file, content_type, name


def _has_namesakes(project: Project, tasks: list[dict]) -> bool:
    key = next(iter(project.data_types))
    return len({PurePosixPath(unquote(str(task["data"].get(key)))).stem for task in tasks}) < len(tasks)


def _with_only_classes(project: Project) -> Project:
    """The converter would make a class of every choice too, and number them all alphabetically."""
    schema = deepcopy(project.get_parsed_config())
    classes: dict[str, dict[str, int]] = {}
    for tag in schema.values():
        labels = tag["labels_attrs"].values() if tag["type"].endswith("Labels") else ()
        new = [label["value"] for label in labels if label["value"] not in classes]
        classes |= {name: {"category": id} for id, name in enumerate(new, len(classes))}
        tag["labels"], tag["labels_attrs"] = new, {name: classes[name] for name in new}
    stand_in = copy(project)
    stand_in.get_parsed_config = lambda: schema
    return stand_in


def _with_note(archive: IO[bytes], left_out: list[str]) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115  (the response closes it)
    with archive:
        shutil.copyfileobj(archive, copy)
    with zipfile.ZipFile(copy, "a") as extended:
        extended.writestr("left-out.log", "\n".join(left_out) + "\n")
    copy.seek(0)
    return copy


def _open_upright(path: str) -> Image.Image:
    image = Image.open(path)
    if image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        return image
    with image:
        return ImageOps.exif_transpose(image)
