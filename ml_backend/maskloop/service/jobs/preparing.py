"""Getting tasks ready before anybody opens them: which come next, their embeddings and their pre-labels."""

from collections.abc import Sequence
from itertools import groupby

from maskloop.inference import interactive
from maskloop.service.context import Resources
from maskloop.service.jobs.job import Job, Kind
from maskloop.service.jobs.rounds import giving_way
from maskloop.service.prelabelling import (
    NO_MODEL_VERSION,
    has_close_ups,
    model_version,
    prelabel,
)
from maskloop.service.status.notes import note_failure
from maskloop.studio.predictions import (
    as_prediction,
    has_only,
    is_open_to_prelabels,
)
from maskloop.workspace import ProjectKey
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_size_hw
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress

_TASKS_WITH_TILES = 2  # a 20-megapixel frame has 35 tiles, so only the open task and the next get theirs
_TASKS_PER_BACKLOG_JOB = 16
_SCORE_PER_RANK = 1e-4  # the label stream serves the lowest score first, and any real score is above these


def queue_upcoming(
    resources: Resources, project: ProjectKey, task_ids: Sequence[int], *, ranked: bool
) -> None:
    version = f"{model_version(resources, project)} {resources.sam().encoder.key}"
    for place, task_id in enumerate(task_ids):
        rank = place if ranked else None
        resources.queue.put(
            Job(kind=Kind.PREPARE, project=project, task_ids=(task_id,), version=version, rank=rank)
        )
    for task_id in task_ids[:_TASKS_WITH_TILES]:
        resources.queue.put(Job(kind=Kind.ZOOM, project=project, task_ids=(task_id,)))


def queue_backlog(resources: Resources, project: ProjectKey, task_ids: Sequence[int]) -> None:
    """Queue tasks in groups that do not depend on what is done already, so that a repeat is the same job."""
    for _, group in groupby(sorted(task_ids), lambda task_id: task_id // _TASKS_PER_BACKLOG_JOB):
        resources.queue.put(Job(kind=Kind.BACKLOG, project=project, task_ids=tuple(group)))


def prepare(resources: Resources, job: Job, progress: Progress) -> None:
    """Encode the tasks' images, and bring their pre-labels up to date."""
    key, project = job.project_key, resources.access.project(job.project_key)
    folder, settings = resources.workspace.project(key), project.settings()
    config, version = settings.config, model_version(resources, key)
    score = None if job.rank is None else job.rank * _SCORE_PER_RANK
    predictions = {}
    for task in project.tasks.read(job.task_ids):
        try:
            for path in project.task_images(task, config).values():
                if not resources.store.has(resources.sam().encoder, Tile(path)):
                    resources.store.get(resources.sam().encoder, Tile(path))
            if (
                not settings.shows_prelabels
                or not is_open_to_prelabels(task)
                or has_only(task, version, score)
            ):
                continue
            prediction = prelabel(resources, key, task, config)
        except UnreadableImageError as error:
            note_failure(resources.workspace, folder, f"Preparing task {task['id']}", error)
            continue
        if score is not None:  # before the first round, an empty prediction carries the place
            prediction = (prediction or as_prediction({}, config, NO_MODEL_VERSION)) | {"score": score}
        if prediction:
            predictions[task["id"]] = prediction
    project.store_predictions(predictions)
    if job.kind is Kind.BACKLOG:
        for task_id in job.task_ids:
            (folder.requested / str(task_id)).unlink(missing_ok=True)


def encode_tiles(resources: Resources, job: Job, progress: Progress) -> None:
    key, project = job.project_key, resources.access.project(job.project_key)
    config = project.config()
    for task in project.tasks.read(job.task_ids):
        for path in project.task_images(task, config).values():
            views = interactive.tiles_ahead(
                path, read_size_hw(path), close_ups=has_close_ups(resources, key)
            )[1:]
            resources.store.prepare(resources.sam().encoder, views, giving_way(resources, job, progress))
