"""A copy of a project's submitted labels, kept current at a cost that follows the changes."""

import threading
import time
from dataclasses import dataclass, replace

from maskloop.studio.api import Json
from maskloop.studio.images import ImageFetcher, image_urls
from maskloop.studio.predictions import offered_count
from maskloop.studio.tasks import ANNOTATED, Tasks
from maskloop.workspace import ProjectKey
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.images import read_size_hw
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.results import chosen_annotation
from maskloop_core.label_studio.tasks import image_name, with_labels
from maskloop_core.progress import Progress, silent

_STAMP = "id,updated_at"
_RECENT_TASKS = 20
_RETRY_S = 120


@dataclass(frozen=True, slots=True)
class LabelledTask:
    id: int
    changed_at: str  # moves with anything about the task
    annotation: str = ""  # the annotation that counts and its time; moves only with the labels
    submitted_at: str = ""
    offered: int = 0  # the pre-labels that its labeller was shown
    urls: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()  # one for each of `urls`, named by the image's own file name
    problem: str | None = None  # why it has no samples

    def is_whole(self) -> bool:
        return self.problem is None and all(sample.path.exists() for sample in self.samples)


def task_sample(
    images: ImageFetcher, project: ProjectKey, task: Json, item_index: int | None, config: LabelConfig
) -> Sample:
    """Return one image of a task, with the labels that count, its split and its group."""
    url = image_urls(task, config.image.data_key)[item_index]
    path = images.fetch(url, project, task["id"])
    return with_labels(Sample(image_name(task, url), path, read_size_hw(path)), task, item_index, config)


class Labels:
    """Lives in memory only, since Label Studio owns the labels. Safe across threads."""

    def __init__(self, source: Tasks, images: ImageFetcher, project: ProjectKey) -> None:
        self._source = source
        self._images = images
        self._project = project
        self._config: LabelConfig | None = None
        self._tasks: dict[int, LabelledTask] = {}
        self._retry_at_s = 0.0
        self._lock = threading.Lock()

    def refresh(
        self, config: LabelConfig, progress: Progress = silent, *, thorough: bool = False
    ) -> list[LabelledTask]:
        with self._lock:
            if config != self._config:
                self._config, self._tasks = config, {}
            if thorough or time.monotonic() > self._retry_at_s:
                self._retry_at_s = time.monotonic() + _RETRY_S
                self._tasks = {id: task for id, task in self._tasks.items() if task.is_whole()}
            stamps = self._list_stamps()
            self._tasks = {id: task for id, task in self._tasks.items() if id in stamps}
            # Oldest first, so that what an interruption leaves undone is at the top of the next listing.
            changed = sorted((id for id in stamps if not self._holds(id, stamps[id])), key=stamps.__getitem__)
            for done, task in enumerate(self._source.read(changed)):
                progress("Reading labels", done, len(changed))
                self._tasks[task["id"]] = self._read(task, config)
            return [task for _, task in sorted(self._tasks.items()) if task.annotation]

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
        entry = replace(
            entry,
            annotation=f"{annotation['id']} {annotation['updated_at']}",
            submitted_at=annotation["created_at"],
        )
        try:
            urls = image_urls(task, config.image.data_key)
            samples = [task_sample(self._images, self._project, task, index, config) for index in urls]
        except MaskloopError as error:
            return replace(entry, problem=f"Task {task['id']} is left out. {error}")
        offered = offered_count(task, annotation)
        return replace(entry, offered=offered, urls=tuple(urls.values()), samples=tuple(samples))


def training_set(tasks: list[LabelledTask], config: LabelConfig) -> Dataset:
    """Gather the samples. An object of a class that the config has lost makes its image partly labelled."""
    samples = []
    for task in tasks:
        for index, sample in enumerate(task.samples):
            known = tuple(instance for instance in sample.instances if instance.label in config.classes)
            partial = sample.partial or len(known) < len(sample.instances)
            samples.append(replace(sample, name=f"{task.id}-{index}", instances=known, partial=partial))
    return Dataset(config.classes, tuple(samples))
