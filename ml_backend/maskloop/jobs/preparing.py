"""Getting tasks ready before anybody opens them: which come next, their embeddings and their pre-labels."""

from collections.abc import Sequence

from maskloop import zoom
from maskloop.embeddings import View
from maskloop.jobs.job import Job, Kind
from maskloop.jobs.rounds import giving_way
from maskloop.prelabelling import NO_MODEL_VERSION, model_version, prelabel, task_images
from maskloop.resources import Resources
from maskloop.studio.api import Json
from maskloop.studio.predictions import (
    as_prediction,
    has_only,
    is_open_to_prelabels,
    store_prediction,
)
from maskloop.workspace import ProjectKey
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_size_hw
from maskloop_core.label_studio.config import parse_config
from maskloop_core.progress import Progress

_TASKS_WITH_TILES = 2  # a 20-megapixel frame has 35 tiles, so only the open task and the next get theirs
_SCORE_PER_RANK = 1e-4  # the label stream serves the lowest score first, and any real score is above these


def queue_upcoming(
    resources: Resources, project: ProjectKey, task_ids: Sequence[int], *, ranked: bool
) -> None:
    version = model_version(resources, project)
    for place, task_id in enumerate(task_ids):
        rank = place if ranked else None
        resources.queue.put(
            Job(kind=Kind.PREPARE, project=project, task_id=task_id, version=version, rank=rank)
        )
    for task_id in task_ids[:_TASKS_WITH_TILES]:
        resources.queue.put(Job(kind=Kind.ZOOM, project=project, task_id=task_id))


def prepare(resources: Resources, job: Job, progress: Progress) -> None:
    """Encode a task's images, and bring its pre-labels up to date."""
    key, studio = job.project_key, resources.studio
    project = studio.project(key.id)
    config, version = parse_config(project["label_config"]), model_version(resources, key)
    score = None if job.rank is None else job.rank * _SCORE_PER_RANK
    for task in studio.tasks(key.id, [job.task_id]):
        views = [View(path) for path in task_images(resources, key, task, config).values()]
        for error in resources.store.prepare(resources.sam().encoder, views).values():
            raise error
        if not shows_prelabels(project) or not is_open_to_prelabels(task) or has_only(task, version, score):
            return
        prediction = prelabel(resources, key, task, config)
        if score is not None:  # before the first round, an empty prediction carries the place
            prediction = (prediction or as_prediction({}, config, NO_MODEL_VERSION)) | {"score": score}
        if prediction:
            # Pre-labelling took a while, in which somebody may have opened the task.
            for latest in filter(is_open_to_prelabels, studio.tasks(key.id, [job.task_id])):
                store_prediction(studio, latest, prediction)


def work_off_backlog(resources: Resources, job: Job, progress: Progress) -> None:
    request = resources.workspace.project(job.project_key).requested / str(job.task_id)
    try:
        prepare(resources, job, progress)
    except UnreadableImageError:
        request.unlink(missing_ok=True)
        raise
    request.unlink(missing_ok=True)


def encode_tiles(resources: Resources, job: Job, progress: Progress) -> None:
    key, studio = job.project_key, resources.studio
    config = parse_config(studio.project(key.id)["label_config"])
    for task in studio.tasks(key.id, [job.task_id]):
        for path in task_images(resources, key, task, config).values():
            views = zoom.views_ahead(path, read_size_hw(path))[1:]
            resources.store.prepare(resources.sam().encoder, views, giving_way(resources, job, progress))


def shows_prelabels(project: Json) -> bool:
    """Label Studio empties `model_version` when the project's model is deleted."""
    return bool(project["show_collab_predictions"] and project["model_version"])
