"""When a project trains, and the jobs that train it."""

import hashlib
import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import Field

from maskloop.loop.history import serving_round
from maskloop.records import Record
from maskloop.service.context import Resources
from maskloop.service.jobs.job import Job, Kind
from maskloop.studio.labels import LabelledTask, training_set
from maskloop.workspace import ProjectFolder
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

_BATCH_SHARE = 0.1  # of the labelled images: so every image counts at first, and batches grow later
_PAUSE = timedelta(seconds=60)  # with no Submit for this long, the labellers are taken to be away
_MIN_IMAGES_TO_POLISH = 5
_BUSY_IMAGES_TO_POLISH = 20  # from here on, rounds are far enough apart to polish between them
_GROWTH_TO_POLISH = 1.5


class RoundIsDue(Exception):
    """Stops slower work, which is queued again later, so that a round can have its lane."""


class Trained(Record):
    """What the latest round saw."""

    annotations: dict[int, str] = Field(default_factory=dict)  # by task
    recipe: str = ""  # the classes and the models
    serving: int | None = None
    polished: str = ""  # a digest of the annotations that the latest thorough round saw
    polished_tasks: int = 0
    tuned_tasks: int = 0

    @classmethod
    def path(cls, project: ProjectFolder) -> Path:
        return project.path / "trained.json"


def request_round(project: ProjectFolder) -> None:
    project.round_due.touch()


def due(
    resources: Resources, project: ProjectFolder, tasks: list[LabelledTask], config: LabelConfig
) -> Kind | None:
    """Return the kind of training that the labels call for, if any."""
    trained, annotations = _trained(project), _annotations(tasks)
    changes = sum(
        annotations.get(id) != trained.annotations.get(id) for id in annotations | trained.annotations
    )
    is_outdated = trained.recipe != _recipe(resources, config) or trained.serving != _serving(project)
    batch = resources.settings.batch or max(1, int(_BATCH_SHARE * len(annotations)))
    has_objects = any(each.label in config.classes for t in tasks for s in t.samples for each in s.instances)
    if has_objects and not resources.settings.prelabeller:
        is_first = not trained.annotations
        if changes >= batch or (is_outdated and not is_first) or (changes and project.round_due.exists()):
            request_round(project)
            return Kind.TRAIN
    project.round_due.unlink(missing_ok=True)
    if not has_objects or len(annotations) < _MIN_IMAGES_TO_POLISH or (changes and resources.settings.batch):
        return None
    has_grown = len(annotations) >= max(_BUSY_IMAGES_TO_POLISH, _GROWTH_TO_POLISH * trained.polished_tasks)
    return (
        Kind.POLISH if trained.polished != _digest(annotations) and (is_paused(tasks) or has_grown) else None
    )


def is_paused(tasks: list[LabelledTask]) -> bool:
    since = datetime.now(UTC) - _PAUSE
    return all(datetime.fromisoformat(task.changed_at) < since for task in tasks)


def warm_up(resources: Resources, job: Job, progress: Progress) -> None:
    if not resources.settings.prelabeller:
        resources.loop(job.project_key).warm_up(progress)


def train(resources: Resources, job: Job, progress: Progress) -> None:
    """Do a TRAIN or POLISH job, if it is still due. A project trains one round at a time."""
    project = resources.workspace.project(job.project_key)
    if job.kind is Kind.POLISH:
        progress = giving_way(resources, job, progress)
    try:
        with FileLock(project.path / "training.lock", blocking=False):
            source = resources.access.project(project.key)
            config = source.config()
            tasks = source.labels(config, progress, thorough=True)
            if due(resources, project, tasks, config) is not job.kind:
                return
            project.round_due.unlink(missing_ok=True)
            _train(resources, project, tasks, config, progress, thorough=job.kind is Kind.POLISH)
    except Timeout:
        return  # the worker that holds the lock asks for a sync when it is done
    except RoundIsDue:
        pass
    resources.queue.put(Job(kind=Kind.SYNC, project=project.key))


def _train(
    resources: Resources,
    project: ProjectFolder,
    tasks: list[LabelledTask],
    config: LabelConfig,
    progress: Progress,
    *,
    thorough: bool,
) -> None:
    from maskloop.loop.engine import Effort

    loop, dataset, trained = resources.loop(project.key), training_set(tasks, config), _trained(project)
    annotations = _annotations(tasks)
    if thorough and len(annotations) >= _GROWTH_TO_POLISH * trained.tuned_tasks:
        loop.tune_decoder(dataset, progress)
        trained.tuned_tasks = len(annotations)
        trained.save(Trained.path(project))
    if not resources.settings.prelabeller:
        result = loop.train_round(dataset, progress, effort=Effort.THOROUGH if thorough else Effort.QUICK)
        log.info(
            "Project %d, round %d on %d images: %s",
            project.key.id,
            result.number,
            result.images,
            result.reason,
        )
    if thorough:
        trained.polished, trained.polished_tasks = _digest(annotations), len(annotations)
    trained.annotations, trained.recipe, trained.serving = (
        annotations,
        _recipe(resources, config),
        _serving(project),
    )
    trained.save(Trained.path(project))


def giving_way(resources: Resources, job: Job, progress: Progress) -> Progress:
    """Return a reporter that interrupts the work as soon as the project is due a round."""
    marker = resources.workspace.project(job.project_key).round_due

    def report(phase: str, done: int, total: int) -> None:
        if marker.exists():
            raise RoundIsDue
        progress(phase, done, total)

    return report


def _trained(project: ProjectFolder) -> Trained:
    return Trained.load(Trained.path(project)) or Trained()


def _annotations(tasks: list[LabelledTask]) -> dict[int, str]:
    return {task.id: task.annotation for task in tasks if task.samples}


def _digest(annotations: dict[int, str]) -> str:
    return hashlib.sha256(repr(sorted(annotations.items())).encode()).hexdigest()


def _recipe(resources: Resources, config: LabelConfig) -> str:
    return repr((sorted(config.classes), resources.settings.detector, resources.sam().encoder.key))


def _serving(project: ProjectFolder) -> int | None:
    serving = serving_round(project.rounds)
    return serving.number if serving else None
