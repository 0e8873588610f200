"""A Label Studio project as a training folder."""

from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from maskloop.studio.api import Json, Studio
from maskloop.studio.images import ImageFetcher, image_urls
from maskloop.transfer.publishing import Ledger, Options, settle
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats import write_dataset
from maskloop_core.formats.writing import check_destination
from maskloop_core.images import read_size_hw
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.tasks import image_name, unlabelled_reason, with_labels
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent


def export_project(
    studio: Studio,
    images: ImageFetcher,
    workspace: Workspace,
    project_id: int,
    format: str,
    out: Path,
    options: Options | None = None,
    *,
    notes: Notes,
    progress: Progress = silent,
) -> Dataset:
    """Write the project to `out`, with the class ids and splits of its earlier exports."""
    options = options or Options()
    check_destination(format, out)
    project = studio.project(project_id)
    found = list(labelled_images(studio, images, project, options.model_labels, notes, progress))
    samples = tuple(sample for sample, _, _ in found)
    # A class that the config has lost keeps its objects.
    used = sorted({instance.label for sample in samples for instance in sample.instances})
    dataset = Dataset(tuple(dict.fromkeys([*parse_config(project["label_config"]).classes, *used])), samples)

    # Not below state/projects, where a folder would enrol the project in the loop.
    ledger_path = workspace.state / "exports" / f"{ProjectKey.of(project)}.json"
    with FileLock(ledger_path.with_suffix(".lock")):
        ledger = Ledger.load(ledger_path) or Ledger()
        keys = {sample.name: key for sample, key, _ in found}
        dataset = settle(dataset, format, ledger, keys, options, notes, progress)
        written = write_dataset(dataset, format, out, notes=notes, progress=progress)
        ledger.save(ledger_path)
    return written


def labelled_images(
    studio: Studio,
    images: ImageFetcher,
    project: Json,
    with_predictions: bool,
    notes: Notes,
    progress: Progress,
) -> Iterator[tuple[Sample, str, Json]]:
    """Yield each image whose labels count, a lasting key for it, and its task's data.

    Only one page of tasks is held at a time, since their JSON is far larger than their masks.
    """
    config, project_key = parse_config(project["label_config"]), ProjectKey.of(project)
    # Naming every image in order of arrival keeps a name the same when an earlier namesake gets labelled.
    unique, names = UniqueNames(), {}
    for task in studio.all_tasks(project_key.id, fields="id,data"):
        try:
            urls = image_urls(task, config.image.data_key)
            names[task["id"]] = {index: unique.claim(image_name(task, url)) for index, url in urls.items()}
        except (UnreadableImageError, ValueError) as error:
            notes.left_out("unreadable image", error)

    for done, task in enumerate(studio.tasks(project_key.id, list(names))):
        progress("Reading labels", done, len(names))
        for index, url in image_urls(task, config.image.data_key).items():
            name = names[task["id"]][index]
            if reason := unlabelled_reason(task, with_predictions=with_predictions):
                notes.left_out(reason, name)
                continue
            try:
                path = images.fetch(url, project_key, task["id"])
                sample = with_labels(Sample(name, path, read_size_hw(path)), task, index, config)
            except UnreadableImageError as error:
                notes.left_out("unreadable image", error)
            except MaskloopError as error:
                notes.left_out("unusable labels", f"{name} (task {task['id']}): {error}")
            else:
                yield sample, f"{task['id']}/{index or 0}", task["data"]
