"""Comparing Label Studio with the workspace, and queueing whatever follows from the difference."""

import logging
from http import HTTPStatus

from maskloop.service.context import Resources
from maskloop.service.jobs import rounds
from maskloop.service.jobs.calibrating import is_calibrated
from maskloop.service.jobs.job import Job, Kind
from maskloop.service.jobs.preparing import queue_backlog, queue_upcoming, shows_prelabels
from maskloop.service.prelabelling import NO_MODEL_VERSION, model_version
from maskloop.service.status.notes import LabelSummary
from maskloop.studio.api import Json, StudioError
from maskloop.studio.connect import INFORMATIVE_ORDER, name_backend_after
from maskloop.studio.predictions import UNTOUCHED, outdated_task_ids
from maskloop.workspace import ProjectFolder, ProjectKey
from maskloop_core.label_studio.config import parse_config
from maskloop_core.progress import Progress
from maskloop_models.sam2.calibration import WORTHWHILE_IMAGES

log = logging.getLogger(__name__)

_BACKLOG_TASKS = 1000  # enough to keep a few workers busy until the next periodic sync


def sync(resources: Resources, job: Job, progress: Progress) -> None:
    folder = resources.workspace.project(job.project_key)
    if (project := _find(resources, folder)) is None:
        return
    config = parse_config(project["label_config"])
    tasks = resources.labels(folder.key).refresh(config, progress)
    if kind := rounds.due(resources, folder, tasks, config):
        resources.queue.put(Job(kind=kind, project=folder.key))
    LabelSummary.of(project["title"], config.classes, tasks).save(LabelSummary.path(folder))
    resources.queue.put(Job(kind=Kind.WARM_UP, project=folder.key))

    version, ahead = model_version(resources, folder.key), resources.settings.ahead
    upcoming, untouched = resources.studio.find_tasks(project["id"], *UNTOUCHED, fields="id", limit=ahead)
    if project["sampling"] == INFORMATIVE_ORDER:
        name_backend_after(resources.studio, project, version, resources.settings.credentials)
        # Ranked again after each round, and whenever half of the ranked tasks may have been used up.
        progress_mark = str(2 * untouched // ahead)
        resources.queue.put(Job(kind=Kind.RANK, project=folder.key, version=f"{version} {progress_mark}"))
    else:
        queue_upcoming(resources, folder.key, [task["id"] for task in upcoming], ranked=False)

    if version != NO_MODEL_VERSION and shows_prelabels(project):
        requested = sorted(int(path.name) for path in folder.requested.glob("[0-9]*"))[:_BACKLOG_TASKS]
        backlog = requested or outdated_task_ids(resources.studio, project["id"], version, _BACKLOG_TASKS)
        queue_backlog(resources, folder.key, backlog)
    if untouched >= WORTHWHILE_IMAGES and rounds.is_paused(tasks) and not is_calibrated(resources):
        resources.queue.put(Job(kind=Kind.CALIBRATE, project=folder.key))


def _find(resources: Resources, folder: ProjectFolder) -> Json | None:
    """Return the project, or retire its folder if it was deleted. Another project may have its id by now."""
    try:
        project = resources.studio.project(folder.key.id)
        if ProjectKey.of(project) == folder.key:
            return project
    except StudioError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    log.info("Project %d is no longer in Label Studio; its rounds stay in %s.", folder.key.id, folder.path)
    folder.gone.touch()
    return None
