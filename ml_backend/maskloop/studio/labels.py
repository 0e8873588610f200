"""A copy of a project's submitted labels, kept current at a cost that follows the changes."""

import hashlib
import math
import shlex
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson

from maskloop.studio.api import Json
from maskloop.studio.images import ImageFetcher, image_urls
from maskloop.studio.predictions import offered_count
from maskloop.studio.tasks import ANNOTATED, Tasks
from maskloop.workspace import ProjectKey
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.images import read_size_hw
from maskloop_core.images.reading import FileVersion, file_version
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.results import chosen_annotation
from maskloop_core.label_studio.tasks import image_name, with_labels
from maskloop_core.progress import Progress, silent

_STAMP = "id,updated_at"
_RECENT_TASKS = 20
_AUDITED_TASKS = 10  # of those that look wrong, and again of all
_SAME_PROPORTIONS = 0.02


@dataclass(frozen=True, slots=True)
class LabelledTask:
    id: int
    changed_at: str  # moves with nearly anything about the task
    annotation: str = ""  # the id of the annotation that counts, and a digest that moves with its labels
    submitted_at: str = ""
    offered: int = 0  # the pre-labels that its labeller was shown
    urls: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()  # one for each of `urls`, named by the image's own file name
    files: tuple[FileVersion, ...] = ()  # as they were when the samples were read
    problem: str | None = None  # why it has no samples

    def is_whole(self) -> bool:
        try:
            return self.problem is None and all(file_version(file[0]) == file for file in self.files)
        except UnreadableImageError:
            return False

    def lost_classes(self, config: LabelConfig) -> list[str]:
        """Return the class of each object that the config does not list."""
        return [each.label for s in self.samples for each in s.instances if not config.offers(each.label)]


def task_sample(
    images: ImageFetcher, project: ProjectKey, task: Json, item_index: int | None, config: LabelConfig
) -> Sample:
    """Return one image of a task, with the labels that count, its split and its group."""
    url, annotation = image_urls(task, config.image.data_key)[item_index], chosen_annotation(task)
    path = images.fetch(url, project, task["id"], keep=annotation is not None)
    image = Sample(image_name(task, url), path, read_size_hw(path))
    sample = with_labels(image, task, item_index, config)
    if annotation and len(config.images) == 1:
        _check_proportions(image, annotation["result"] or [], item_index)
    return sample


def _check_proportions(image: Sample, results: list[Json], item_index: int | None) -> None:
    """Refuse an image that was turned or cropped behind a URL, where no catalog vouches for the pixels."""
    height, width = image.size_hw
    for result in results:
        drawn_width, drawn_height = result.get("original_width", 1), result.get("original_height", 1)
        is_on_image = (result.get("item_index") or 0) == (item_index or 0)
        # The editor writes 1 by 1 for an image that has not loaded yet.
        if is_on_image and all(isinstance(side, int) and side > 1 for side in (drawn_width, drawn_height)):
            if not math.isclose(drawn_width * height, drawn_height * width, rel_tol=_SAME_PROPORTIONS):
                raise UnreadableImageError(
                    f"{image.name} was labelled at {drawn_width}x{drawn_height} pixels and now has "
                    f"{width}x{height}; put the original back, or label it again."
                )
            return


class Labels:
    """Lives in memory only, since Label Studio owns the labels. Safe across threads."""

    def __init__(self, source: Tasks, images: ImageFetcher, project: ProjectKey) -> None:
        self._source = source
        self._images = images
        self._project = project
        self._config: LabelConfig | None = None
        self._tasks: dict[int, LabelledTask] = {}  # the one that was read longest ago comes first
        self._lock = threading.Lock()

    def refresh(
        self, config: LabelConfig, progress: Progress = silent, *, thorough: bool = False
    ) -> list[LabelledTask]:
        with self._lock:
            if config != self._config:
                self._config, self._tasks = config, {}
            if thorough:
                self._forget_broken()
            if not self._follow_stamps(config, progress) and self._audit_finds_changes(config):
                self._follow_stamps(config, progress)
            return [task for _, task in sorted(self._tasks.items()) if task.annotation]

    def _follow_stamps(self, config: LabelConfig, progress: Progress) -> bool:
        """Read the tasks that Label Studio marks as changed, and tell whether there were any."""
        stamps = self._list_stamps()
        # Remove Duplicated Tasks moves a deleted task's annotations to its twin, and leaves no mark there.
        twins = {task.urls for id, task in self._tasks.items() if id not in stamps}
        self._tasks = {
            id: task for id, task in self._tasks.items() if id in stamps and task.urls not in twins
        }
        # Oldest first, so that what an interruption leaves undone is at the top of the next listing.
        changed = sorted((id for id in stamps if not self._holds(id, stamps[id])), key=stamps.__getitem__)
        for done, task in enumerate(self._source.read(changed)):
            progress("Reading labels", done, len(changed))
            self._tasks[task["id"]] = self._read(task, config)
        return bool(changed)

    def _audit_finds_changes(self, config: LabelConfig) -> bool:
        """Check a few tasks in turn, for bulk edits of labels and for images that came back or went.

        Neither leaves a mark, and neither comes alone: one finding makes all its kind be read again.
        """
        suspects = [id for id, task in self._tasks.items() if task.problem or task.lost_classes(config)]
        ids = list(dict.fromkeys(suspects[:_AUDITED_TASKS] + list(self._tasks)[:_AUDITED_TASKS]))
        for task in self._source.read(ids):
            known = self._tasks[task["id"]] = self._tasks.pop(task["id"])
            if task["updated_at"] == known.changed_at and _digest(task) != known.annotation:
                self._tasks = {}
                return True
            if not known.is_whole() and self._read(task, config) != known:
                self._forget_broken()
                return True
        return False

    def _forget_broken(self) -> None:
        self._tasks = {id: task for id, task in self._tasks.items() if task.is_whole()}

    def _list_stamps(self) -> dict[int, str]:
        """Return when each annotated task last changed. Mostly, asking for the latest few is enough."""
        recent, total = self._source.find(
            ANNOTATED, fields=_STAMP, order="-tasks:updated_at", limit=_RECENT_TASKS
        )
        stamps = {task["id"]: task["updated_at"] for task in recent}
        if len(stamps) == total:
            return stamps
        stamps = {id: task.changed_at for id, task in self._tasks.items()} | stamps
        # A deletion leaves no stamp, but it shows in the total.
        if len(stamps) == total and self._holds(recent[-1]["id"], recent[-1]["updated_at"]):
            return stamps
        everything = self._source.find_all(ANNOTATED, fields=_STAMP)
        return {task["id"]: task["updated_at"] for task in everything}

    def _holds(self, task_id: int, changed_at: str) -> bool:
        return task_id in self._tasks and self._tasks[task_id].changed_at == changed_at

    def _read(self, task: Json, config: LabelConfig) -> LabelledTask:
        entry = LabelledTask(task["id"], task["updated_at"])
        if (annotation := chosen_annotation(task)) is None:
            return entry
        entry = replace(entry, annotation=_digest(task), submitted_at=annotation["created_at"])
        try:
            urls = image_urls(task, config.image.data_key)
            entry = replace(entry, urls=tuple(urls.values()))
            samples = tuple(task_sample(self._images, self._project, task, index, config) for index in urls)
            files = tuple(file_version(sample.path) for sample in samples)
        except MaskloopError as error:
            return replace(entry, problem=f"Task {task['id']} is left out. {error}")
        return replace(entry, offered=offered_count(task, annotation), samples=samples, files=files)


def _digest(task: Json) -> str:
    if (annotation := chosen_annotation(task)) is None:
        return ""
    labels = annotation["updated_at"], annotation["result"]
    return f"{annotation['id']} {hashlib.sha256(orjson.dumps(labels)).hexdigest()[:16]}"


def training_set(tasks: Sequence[LabelledTask], config: LabelConfig) -> Dataset:
    """A class that the config has lost stays in the set, or its objects would be taken for others."""
    used = {each.label for task in tasks for sample in task.samples for each in sample.instances}
    samples = (
        replace(sample, name=f"{task.id}-{index}")
        for task in tasks
        for index, sample in enumerate(task.samples)
    )
    return Dataset((*config.classes, *sorted(used - set(config.classes))), tuple(samples))


def label_problems(tasks: Sequence[LabelledTask], config: LabelConfig) -> list[str]:
    """Say which classes the config has lost and which tasks are left out, each with its remedy."""
    lost = Counter(name for task in tasks for name in task.lost_classes(config))
    used = {each.label for task in tasks for sample in task.samples for each in sample.instances}
    unused = [name for name in config.classes if name not in used]
    new = shlex.quote(unused[0]) if len(unused) == len(lost) == 1 else "NEW_NAME"
    return [
        f"{count} objects have the class {name!r}, which the labelling config no longer lists. They are kept "
        "and still train the model, but are not pre-labelled. If the class was renamed, run "
        f"`maskloop classes rename {shlex.quote(name)} {new}`. Otherwise list it again, or delete them."
        for name, count in sorted(lost.items())
    ] + [task.problem for task in tasks if task.problem]
