"""A Label Studio project as a training folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from maskloop.datasets.publish import Ledger, PublishOptions, publish
from maskloop.studio.images import image_urls
from maskloop.studio.labels import task_sample
from maskloop.studio.project import StudioProject
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.tasks import image_name, unlabelled_reason
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent


def export_project(
    project: StudioProject,
    workspace: Workspace,
    format: str,
    out: Path,
    options: PublishOptions | None = None,
    *,
    notes: Notes | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Write the project to `out`, with the class ids and splits of its earlier exports."""
    options, notes = options or PublishOptions(), notes or Notes()
    config = project.config()
    found = dict(_labelled_images(project, config, options.model_labels, notes, progress))
    keys = {sample.name: key for key, sample in found.items()}
    # A class that the config has lost keeps its objects.
    used = sorted({instance.label for sample in found.values() for instance in sample.instances})
    dataset = Dataset(tuple(dict.fromkeys([*config.classes, *used])), tuple(found.values()))

    # Not below state/projects, where a folder would enrol the project in the loop.
    ledger_path = workspace.state / "exports" / f"{project.key}.json"
    with FileLock(ledger_path.with_suffix(".lock")):
        ledger = Ledger.load(ledger_path) or Ledger()
        written = publish(
            dataset, format, out, options, ledger=ledger, keys=keys, notes=notes, progress=progress
        )
        ledger.save(ledger_path)
    return written


def _labelled_images(
    project: StudioProject,
    config: LabelConfig,
    with_predictions: bool,
    notes: Notes,
    progress: Progress,
) -> Iterator[tuple[str, Sample]]:
    """Yield a lasting key and a sample for each image whose labels count.

    Only one page of tasks is held at a time, since their JSON is far larger than their masks.
    """
    # Naming every image in order of arrival keeps a name the same when an earlier namesake gets labelled.
    names, images = UniqueNames(), {}
    for task in project.tasks.find_all(fields="id,data"):
        try:
            urls = image_urls(task, config.image.data_key)
            images[task["id"]] = [(index, names.claim(image_name(task, url))) for index, url in urls.items()]
        except (UnreadableImageError, ValueError) as error:
            notes.left_out("unreadable image", error)

    for done, task in enumerate(project.tasks.read(list(images))):
        progress("Reading labels", done, len(images))
        for index, name in images[task["id"]]:
            if reason := unlabelled_reason(task, with_predictions=with_predictions):
                notes.left_out(reason, name)
                continue
            try:
                sample = replace(task_sample(project.images, project.key, task, index, config), name=name)
            except UnreadableImageError as error:
                notes.left_out("unreadable image", error)
            except MaskloopError as error:
                notes.left_out("unusable labels", f"{name} (task {task['id']}): {error}")
            else:
                yield f"{task['id']}/{index or 0}", sample
