"""A dataset into a Label Studio project. Repeating or resuming an import adds nothing twice."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from maskloop.studio.api import Json
from maskloop.studio.images import nested
from maskloop.studio.predictions import store_imported
from maskloop.studio.project import StudioProject
from maskloop.studio.project_settings import change_settings
from maskloop.studio.recognising import tasks_showing
from maskloop.studio.storages import upload_images
from maskloop.studio.task_labels import task_columns, task_labels
from maskloop.studio.tasks import Tasks
from maskloop.studio.templates import add_classes
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats.image_files import place_image, portable_name
from maskloop_core.formats.writing import BARE_BOXES
from maskloop_core.geo.viewable import viewable_samples
from maskloop_core.label_studio.config import LabelConfig, parse_config
from maskloop_core.label_studio.results import chosen_annotation
from maskloop_core.label_studio.tasks import FILE_NAME
from maskloop_core.names import original_name
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.reports.account import write_account

_BATCH_IMAGES, _BATCH_BYTES = 25, 100_000_000  # Label Studio takes 100 files or 250 MB in one request


def account_folder(workspace: Workspace) -> Path:
    """Holds the report and contact sheet of the latest import."""
    return workspace.root / "cache" / "last-import"


def import_dataset(
    project: StudioProject,
    workspace: Workspace,
    dataset: Dataset,
    *,
    notes: Notes,
    progress: Progress = silent,
) -> Dataset:
    """Label the tasks that already show the dataset's images, upload the rest, and return what was added."""
    dataset = _under_current_names(dataset, project.config(), notes)
    with tempfile.TemporaryDirectory(prefix="maskloop-") as tiles:
        samples = list(_showable(dataset.samples, Path(tiles), notes, progress))
        if not samples:
            raise MaskloopError(" ".join(["There is nothing to import.", *notes.sentences()]))
        used = {instance.label for sample in samples for instance in sample.instances}
        classes = [name for name in dataset.classes if name in used]
        config = _config_with(project, classes, notes)

        known = tasks_showing(project, config.image.data_key, samples, progress)
        added = []
        for done, task in enumerate(project.tasks.read(list(known))):
            progress("Labelling existing tasks", done, len(known))
            if _label_task(project.tasks, task, known[task["id"]], config, notes):
                added.append(known[task["id"]])
        placed = {sample.name for sample in known.values()}
        for batch in _batches([sample for sample in samples if sample.name not in placed], progress):
            if uploads := _upload(project, batch, notes):
                project.tasks.add([_new_task(sample, url, config, notes) for sample, url in uploads])
                added += [sample for sample, _ in uploads]

        dataset = replace(dataset, samples=tuple(added))
        write_account(dataset, notes, account_folder(workspace))
        return dataset


def _under_current_names(dataset: Dataset, config: LabelConfig, notes: Notes) -> Dataset:
    names = {name: config.current_name(name) for name in dataset.classes}
    for old, new in names.items():
        if old != new:
            notes.add("Imported under the class's new name", f"{old} as {new}")
    samples = (
        replace(sample, instances=tuple(replace(each, label=names[each.label]) for each in sample.instances))
        for sample in dataset.samples
    )
    return replace(dataset, classes=tuple(dict.fromkeys(names.values())), samples=tuple(samples))


def _showable(samples: Sequence[Sample], tiles: Path, notes: Notes, progress: Progress) -> Iterator[Sample]:
    for sample in samples:
        if any(instance.box_only for instance in sample.instances):
            notes.left_out(BARE_BOXES, sample.name)
            continue
        try:
            yield from viewable_samples(sample, tiles, progress)
        except UnreadableImageError as error:
            notes.left_out("unreadable image", error)


def _config_with(project: StudioProject, classes: Sequence[str], notes: Notes) -> LabelConfig:
    settings = project.settings()
    config = settings.config
    config.require_output()
    if not (missing := [name for name in classes if not config.offers(name)]):
        return config
    extended = add_classes(settings.label_config, missing)
    if not set(missing) <= set(parse_config(extended).classes):
        raise MaskloopError(f"The project has no class {missing[0]!r}; add it to the labelling config.")
    change_settings(project.studio, project.key.id, label_config=extended)
    for name in missing:
        notes.add("Added to the project's classes", name)
    return parse_config(extended)


def _new_task(sample: Sample, url: str, config: LabelConfig, notes: Notes) -> Json:
    data = task_columns(sample) | nested(config.image.data_key, [url] if config.image.is_list else url)
    if Path(original_name(url)).stem != Path(sample.name).stem:  # Label Studio has changed it
        data[FILE_NAME] = sample.name
    return {"data": data} | task_labels(sample, config, notes)


def _label_task(tasks: Tasks, task: Json, sample: Sample, config: LabelConfig, notes: Notes) -> bool:
    if chosen_annotation(task):
        notes.left_out("already annotated in the project", sample.name)
        return False
    if not (labels := task_labels(sample, config, notes)):
        notes.left_out("already in the project", sample.name)
    for prediction in labels.get("predictions", ()):
        store_imported(tasks, task, prediction)
    for annotation in labels.get("annotations", ()):
        tasks.annotate(task["id"], annotation["result"])
    if (data := task_columns(sample) | task["data"]) != task["data"]:
        tasks.set_data(task["id"], data)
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


def _upload(project: StudioProject, batch: Sequence[Sample], notes: Notes) -> list[tuple[Sample, str]]:
    """Store the images that can be read, and return each with its URL."""
    with tempfile.TemporaryDirectory(prefix="maskloop-") as folder:
        sent, paths = [], []
        for sample in batch:
            path = Path(folder, portable_name(sample.name))
            try:
                place_image(sample.path, path)
            except UnreadableImageError as error:
                notes.left_out("unreadable image", error)
                continue
            sent.append(sample)
            paths.append(path)
        return (
            list(zip(sent, upload_images(project.studio, project.key.id, paths), strict=True)) if sent else []
        )
