"""A Label Studio project as a training folder."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from filelock import FileLock

from maskloop.datasets.publish import Ledger, PublishOptions, publish
from maskloop.studio.catalog import MissingImageError
from maskloop.studio.images import image_urls
from maskloop.studio.labels import task_sample
from maskloop.studio.project import StudioProject
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.tasks import image_name, note_image_answers, unlabelled_reason
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent


def read_project(
    project: StudioProject, *, name_unlabelled: bool, notes: Notes, progress: Progress = silent
) -> Dataset:
    """Return the images whose labels count. Those that cannot be read are left out, and noted."""
    config = project.config()
    images = _labelled_images(project, config, False, notes, progress, name_unlabelled=name_unlabelled)
    return _as_dataset((image for _, image in images), config, notes)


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
    images = dict(_labelled_images(project, config, options.model_labels, notes, progress))
    dataset = _as_dataset(images.values(), config, notes)
    keys = {image.name: key for key, image in images.items() if isinstance(image, Sample)}
    with open_ledger(workspace, project.key) as ledger:
        missing = [
            error
            for key, error in images.items()
            if isinstance(error, MissingImageError)
            or (isinstance(error, UnreadableImageError) and key in ledger.splits)
        ]
        if missing and not options.skip_missing:
            raise MaskloopError(
                f"Nothing is exported, since {len(missing)} of the labelled images cannot be read; "
                f"--skip-missing exports the others. The first: {missing[0]}"
            )
        for old, new in config.renames:
            if new not in ledger.classes:
                ledger.rename_class(old, new)
        return publish(
            dataset, format, out, options, ledger=ledger, keys=keys, notes=notes, progress=progress
        )


@contextmanager
def open_ledger(workspace: Workspace, project: ProjectKey) -> Iterator[Ledger]:
    """Yield the class ids and splits of the project's exports, and save them unless the block fails."""
    # Not below state/projects, where a folder would enrol the project in the loop.
    path = workspace.state / "exports" / f"{project}.json"
    with FileLock(path.with_suffix(".lock")):
        yield (ledger := Ledger.load(path) or Ledger())
        ledger.save(path)


def _as_dataset(
    images: Iterable[Sample | UnreadableImageError], config: LabelConfig, notes: Notes
) -> Dataset:
    """A class that the config has lost keeps its objects."""
    samples = tuple(image for image in images if isinstance(image, Sample))
    unlisted = sorted({each.label for sample in samples for each in sample.instances} - set(config.classes))
    for name in filterfalse(config.offers, unlisted):
        notes.add("No longer in the labelling config; `maskloop classes rename` mends a renamed class", name)
    return Dataset((*config.classes, *unlisted), samples)


def _labelled_images(
    project: StudioProject,
    config: LabelConfig,
    with_predictions: bool,
    notes: Notes,
    progress: Progress,
    *,
    name_unlabelled: bool = True,
) -> Iterator[tuple[str, Sample | UnreadableImageError]]:
    """Yield a lasting key and a sample, or what is wrong with its image, wherever labels count.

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
                if name_unlabelled:
                    notes.left_out(reason, name)
                continue
            key = f"{task['id']}/{index or 0}"
            try:
                sample = replace(task_sample(project.images, project.key, task, index, config), name=name)
                note_image_answers(task, name, notes)
            except UnreadableImageError as error:
                notes.left_out("unreadable image", error)
                yield key, error
            except MaskloopError as error:
                notes.left_out("unusable labels", f"{name} (task {task['id']}): {error}")
            else:
                yield key, sample
