"""maskloop.json: what an output's own format has no place for, and which of its files are ours."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from maskloop_core.dataset import Dataset, Provenance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.coco_rle import coco_rle_to_mask, mask_to_coco_rle
from maskloop_core.formats.drawing import attributes_of
from maskloop_core.formats.label_files import load_json
from maskloop_core.images import IMAGE_SUFFIXES

NAME = "maskloop.json"


def write_manifest(dataset: Dataset, folder: Path) -> None:
    """Call this last: it lists the folder's files."""
    images = {Path(sample.name).stem: _entry(sample) for sample in dataset.samples}
    files = {path.relative_to(folder).as_posix(): _stamp(path) for path in _files(folder)}
    manifest = {"version": 1, "classes": dataset.classes, "images": images, "files": files}
    (folder / NAME).write_bytes(orjson.dumps(manifest))


def load_manifest(folder: Path) -> dict[str, Any] | None:
    if not (folder / NAME).is_file():
        return None
    manifest = load_json(folder / NAME)
    if not isinstance(manifest, dict) or manifest.get("version") != 1:
        raise MaskloopError(f"{folder / NAME} is not of version 1; upgrade maskloop, or delete the file.")
    return manifest


def with_manifest(dataset: Dataset, folder: Path) -> Dataset:
    """Restore what the format has no place for, if maskloop wrote this folder."""
    images = (load_manifest(folder) or {}).get("images", {})
    samples = (_restored(sample, images.get(Path(sample.name).stem)) for sample in dataset.samples)
    return replace(dataset, samples=tuple(samples))


def check_replaceable(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier output as it was written."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise MaskloopError(f"{folder} is a file; give a folder as --out.")
    written = (load_manifest(folder) or {}).get("files", {})
    for path in _files(folder):
        name = path.relative_to(folder).as_posix()
        # Ultralytics and file browsers leave caches in whatever they open.
        disposable = written and (
            name == NAME or path.suffix == ".cache" or path.name in (".DS_Store", "Thumbs.db")
        )
        if not disposable and (name not in written or written[name] != _stamp(path)):
            raise MaskloopError(
                f"{folder} holds {name}, which would be lost; give a new or empty folder as --out."
            )


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def _stamp(path: Path) -> str:
    """Tell whether a file was edited. An image's size shows it; a label can change and keep its length."""
    if path.suffix in IMAGE_SUFFIXES:
        return str(path.lstat().st_size)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _entry(sample: Sample) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "split": sample.split,
        "group": sample.group,
        "provenance": [instance.provenance for instance in sample.instances],
        "scores": [None if i.score is None else round(float(i.score), 4) for i in sample.instances],
    }
    if any(instance.attributes for instance in sample.instances):
        entry["attributes"] = [dict(instance.attributes) for instance in sample.instances]
    if sample.labelled_area:
        entry["labelled_area"] = mask_to_coco_rle(sample.labelled_area, sample.size_hw)
    return entry


def _restored(sample: Sample, entry: dict[str, Any] | None) -> Sample:
    if entry is None:
        return sample
    attributes = entry.get("attributes") or [None] * len(entry["scores"])
    marks = list(zip(entry["provenance"], entry["scores"], attributes, strict=True))
    if len(marks) != len(sample.instances):
        # Edited since, so objects cannot be told apart. Unreviewed ones must not pass for a person's.
        marks = [("model" if "model" in entry["provenance"] else "drawn", None, None)] * len(sample.instances)
    instances = (
        replace(instance, provenance=Provenance(provenance), score=score, attributes=attributes_of(fields))
        for instance, (provenance, score, fields) in zip(sample.instances, marks, strict=True)
    )
    if (area := entry.get("labelled_area")) and tuple(area["size"]) == sample.size_hw:
        sample = replace(sample, partial=True, labelled_area=coco_rle_to_mask(area["counts"], sample.size_hw))
    return replace(sample, instances=tuple(instances), group=entry["group"])
