"""Label Studio's own JSON and JSON-MIN exports, read a task at a time since they can outgrow memory."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ijson

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import DatasetBuilder
from maskloop_core.formats.label_files import not_utf8
from maskloop_core.images import IMAGE_SUFFIXES, read_size_hw
from maskloop_core.label_studio.config import PARTLY_LABELLED
from maskloop_core.label_studio.tasks import (
    FILE_NAME,
    Task,
    image_name,
    note_image_answers,
    unlabelled_reason,
    with_labels,
)
from maskloop_core.names import reference_path


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    for file in files:
        finder = builder.finder(file.parent)
        for done, task in enumerate(_tasks(file)):
            builder.progress("Reading labels", done, 0)
            with builder.one_image(f"task {task.get('id', done + 1)}"):
                for item_index, reference in _images(task["data"]):
                    name = image_name(task, reference)
                    if reason := unlabelled_reason(task, with_predictions=builder.with_predictions):
                        builder.notes.left_out(reason, name)
                        continue
                    path = finder.find(reference, near=file)
                    image = Sample(name, path, read_size_hw(path))
                    builder.add(with_labels(image, task, item_index, config=None))
                    note_image_answers(task, name, builder.notes)
    return _without_stray_prompts(builder.dataset())


def records(file: Path) -> Iterator[Any]:
    with file.open("rb") as stream:
        stream.seek(3 if stream.read(3) == codecs.BOM_UTF8 else 0)
        try:
            yield from ijson.items(stream, "item", use_float=True)
        except UnicodeError:
            raise not_utf8(file) from None
        except ijson.JSONError as error:
            raise MaskloopError(f"{file} is not valid UTF-8 JSON ({str(error).splitlines()[0]}).") from error


def is_task(record: Any) -> bool:
    """A JSON-MIN row is flat, and never has the list `annotations`."""
    if not isinstance(record, dict):
        return False
    return isinstance(record.get("data"), dict) or ("annotations" not in record and any(_images_in(record)))


def _tasks(file: Path) -> Iterator[Task]:
    """Yield full tasks. JSON-MIN has a row for each annotation, and a task's rows follow one another."""
    pending: Task | None = None
    for record in records(file):
        task = record if isinstance(record.get("data"), dict) else _expanded(record)
        if pending and task is not record and task["id"] is not None and task["id"] == pending.get("id"):
            pending["annotations"] += task["annotations"]
            continue
        if pending:
            yield pending
        pending = task
    if pending:
        yield pending


def _expanded(row: dict[str, Any]) -> Task:
    """Rebuild a task from a JSON-MIN row, which keeps each result's value but not its id."""
    results: list[dict[str, Any]] = []
    for control, values in row.items():
        if values == PARTLY_LABELLED:
            results.append({"value": {"choices": [values]}})
        for value in values if isinstance(values, list) else ():
            if isinstance(value, dict) and "original_width" in value:
                # The two results of a region have the same geometry, which can stand in for the id.
                geometry = repr([entry for entry in sorted(value.items()) if not entry[0].endswith("labels")])
                kind = next((key for key in value if key.endswith("labels")), "rectangle")
                results.append({**value, "id": geometry, "from_name": control, "type": kind, "value": value})
    annotation = {"id": row.get("annotation_id"), "updated_at": row.get("updated_at"), "result": results}
    labelled = results or row.get("annotation_id")
    return {"id": row.get("id"), "data": row, "annotations": [annotation] if labelled else []}


def _images(data: dict[str, Any]) -> list[tuple[int | None, str]]:
    """Return the task's image, or each of its list of images with its index."""
    found = list(_images_in(data))
    if not found:
        raise MaskloopError("its data names no image")
    if len(found) > 1 and "image" not in found:
        raise MaskloopError(f"it has several images ({', '.join(found)}); use `maskloop export`")
    value = data["image" if len(found) > 1 else found[0]]
    return list(enumerate(value)) if isinstance(value, list) else [(None, value)]


def _images_in(data: dict[str, Any]) -> Iterator[str]:
    """Yield the keys that hold images. An export does not say which the config used."""
    for key, value in data.items():
        first = value[0] if isinstance(value, list) and value else value
        if (
            key != FILE_NAME
            and isinstance(first, str)
            and (key == "image" or reference_path(first).suffix.lower() in IMAGE_SUFFIXES)
        ):
            yield key


def _without_stray_prompts(dataset: Dataset) -> Dataset:
    """A box of a class that is outlined on other images is a prompt whose mask was never accepted."""
    outlined = {i.label for sample in dataset.samples for i in sample.instances if not i.box_only}
    samples = []
    for sample in dataset.samples:
        kept = tuple(i for i in sample.instances if not (i.box_only and i.label in outlined))
        samples.append(replace(sample, instances=kept, partial=sample.partial or kept != sample.instances))
    return replace(dataset, samples=tuple(samples))
