"""A dataset into a Label Studio project. Repeating or resuming an import adds nothing twice."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import cv2

from maskloop.studio.api import Json, Studio
from maskloop.studio.images import ImageFetcher, image_urls
from maskloop.studio.templates import add_classes
from maskloop.transfer.task_labels import IMPORTED, task_labels
from maskloop.workspace import ProjectKey
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.duplicates import read_thumbnail
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats.image_files import place_image, portable_name
from maskloop_core.images import read_size_hw
from maskloop_core.label_studio.config import LabelConfig, parse_config
from maskloop_core.label_studio.results import chosen_annotation
from maskloop_core.label_studio.tasks import FILE_NAME, image_name
from maskloop_core.names import folded, original_name
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent

_BATCH_IMAGES, _BATCH_BYTES = 25, 100_000_000  # Label Studio takes 100 files or 250 MB in one request
_REENCODING_GREY_LEVELS = 6  # the most that saving an image again changes a pixel of its thumbnail


def import_dataset(
    studio: Studio,
    images: ImageFetcher,
    project_id: int,
    dataset: Dataset,
    *,
    columns: Mapping[str, Json] | None = None,
    notes: Notes,
    progress: Progress = silent,
) -> Dataset:
    """Label the tasks that already show the dataset's images, upload the rest, and return what was added.

    `columns` holds further task data for new tasks, by sample name.
    """
    project = studio.project(project_id)
    samples = []
    for sample in dataset.samples:
        if any(instance.box_only for instance in sample.instances):
            notes.left_out("boxes without masks (--boxes-to-masks outlines them with SAM2)", sample.name)
        else:
            samples.append(sample)
    used = {instance.label for sample in samples for instance in sample.instances}
    config = _config_with(studio, project, [name for name in dataset.classes if name in used], notes)

    known = _known_tasks(studio, images, project, config, samples, progress)
    imported = []
    for done, task in enumerate(studio.tasks(project_id, list(known))):
        progress("Labelling existing tasks", done, len(known))
        if _label_task(studio, task, known[task["id"]], config, notes):
            imported.append(known[task["id"]])

    placed = {sample.name for sample in known.values()}
    new = [sample for sample in samples if sample.name not in placed]
    for batch in _batches(new, progress):
        tasks = []
        for sample, url in _upload(studio, project_id, batch, notes):
            data = {"split": sample.split, "group": sample.group} | (columns or {}).get(sample.name, {})
            data = {key: value for key, value in data.items() if value is not None}
            if Path(original_name(url)).stem != Path(sample.name).stem:  # Label Studio has changed it
                data[FILE_NAME] = sample.name
            data[config.image.data_key] = [url] if config.image.is_list else url
            tasks.append({"data": data} | task_labels(sample, config, notes))
            imported.append(sample)
        if tasks:
            studio.request("POST", f"/api/projects/{project_id}/import", json=tasks)
    return replace(dataset, samples=tuple(imported))


def _config_with(studio: Studio, project: Json, classes: Sequence[str], notes: Notes) -> LabelConfig:
    config = parse_config(project["label_config"])
    config.require_output()
    if not (missing := [name for name in classes if name not in config.classes]):
        return config
    extended = add_classes(project["label_config"], missing)
    if not set(missing) <= set(parse_config(extended).classes):
        raise MaskloopError(f"The project has no class {missing[0]!r}; add it to the labelling config.")
    studio.request("PATCH", f"/api/projects/{project['id']}/", json={"label_config": extended})
    for name in missing:
        notes.add("Added to the project's classes", name)
    return parse_config(extended)


def _known_tasks(
    studio: Studio,
    images: ImageFetcher,
    project: Json,
    config: LabelConfig,
    samples: Sequence[Sample],
    progress: Progress,
) -> dict[int, Sample]:
    """Find the tasks that show these images: a like name suggests one, and its pixels decide."""
    by_name = defaultdict(list)
    for task in studio.all_tasks(project["id"], fields="id,data"):
        with suppress(UnreadableImageError, ValueError):
            urls = list(image_urls(task, config.image.data_key).values())
            if len(urls) == 1:
                by_name[_name_key(image_name(task, urls[0]))].append((task["id"], urls[0]))

    known: dict[int, Sample] = {}
    for done, sample in enumerate(samples):
        progress("Looking for the images in the project", done, len(samples))
        for task_id, url in dict.fromkeys(
            by_name[_name_key(sample.name)] + by_name[_name_key(sample.path.name)]
        ):
            with suppress(UnreadableImageError):
                if task_id not in known and _shows(
                    images.fetch(url, ProjectKey.of(project), task_id), sample
                ):
                    known[task_id] = sample
                    break
    return known


def _name_key(name: str) -> str:
    """Keep what survives an upload and a change of format."""
    return re.sub(r"[\W_]", "", folded(Path(name).stem))


def _shows(path: Path, sample: Sample) -> bool:
    if read_size_hw(path) != sample.size_hw:
        return False
    difference = cv2.absdiff(read_thumbnail(path), read_thumbnail(sample.path))
    return int(difference.max()) <= _REENCODING_GREY_LEVELS


def _label_task(studio: Studio, task: Json, sample: Sample, config: LabelConfig, notes: Notes) -> bool:
    if chosen_annotation(task):
        notes.left_out("already annotated in the project", sample.name)
        return False
    if not (labels := task_labels(sample, config, notes)):
        notes.left_out("already in the project", sample.name)
    for prediction in labels.get("predictions", ()):
        # Rewritten in place, since Submit fails if the prediction that an open editor copied is gone.
        if earlier := [each for each in task["predictions"] if each["model_version"] == IMPORTED]:
            studio.request("PATCH", f"/api/predictions/{earlier[0]['id']}/", json=prediction)
        else:
            studio.request("POST", "/api/predictions/", json=prediction | {"task": task["id"]})
    for annotation in labels.get("annotations", ()):
        studio.request("POST", f"/api/tasks/{task['id']}/annotations/", json=annotation)
    if columns := {
        k: v for k, v in (("split", sample.split), ("group", sample.group)) if v and k not in task["data"]
    }:
        studio.request("PATCH", f"/api/tasks/{task['id']}/", json={"data": task["data"] | columns})
    return bool(labels)


def _batches(samples: Sequence[Sample], progress: Progress) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    batch_bytes = 0
    for done, sample in enumerate(samples, start=1):
        batch.append(sample)
        batch_bytes += sample.path.stat().st_size
        if len(batch) == _BATCH_IMAGES or batch_bytes > _BATCH_BYTES or done == len(samples):
            progress("Uploading images", done - len(batch), len(samples))
            yield batch
            batch, batch_bytes = [], 0


def _upload(
    studio: Studio, project_id: int, batch: Sequence[Sample], notes: Notes
) -> list[tuple[Sample, str]]:
    """Store the images without making tasks of them, and return their URLs."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="maskloop-")))
        sent, files = [], {}
        for sample in batch:
            path = folder / portable_name(sample.name)
            try:
                place_image(sample.path, path)
            except UnreadableImageError as error:
                notes.left_out("unreadable image", error)
                continue
            sent.append(sample)
            files[f"image{len(files)}"] = (path.name, stack.enter_context(path.open("rb")))
        if not sent:
            return []
        route = f"/api/projects/{project_id}"
        ids = studio.request("POST", f"{route}/import?commit_to_project=false", files=files)[
            "file_upload_ids"
        ]
    stored = studio.request("GET", f"{route}/file-uploads", params={"ids": str(ids)})
    paths = {upload["id"]: upload["file"] for upload in stored}
    return [(sample, f"/data/{quote(paths[id])}") for sample, id in zip(sent, ids, strict=True)]
