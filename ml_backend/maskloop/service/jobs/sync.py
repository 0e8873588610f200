"""Comparing Label Studio with the workspace, and queueing whatever follows from the difference."""

import logging

from maskloop.service.context import Resources
from maskloop.service.jobs import rounds
from maskloop.service.jobs.calibrating import is_calibrated
from maskloop.service.jobs.job import Job, Kind
from maskloop.service.jobs.preparing import queue_backlog, queue_upcoming
from maskloop.service.prelabelling import NO_MODEL_VERSION, model_version
from maskloop.service.status.notes import LabelSummary
from maskloop_core.progress import Progress
from maskloop_models.sam2.calibration import WORTHWHILE_IMAGES

log = logging.getLogger(__name__)

_BACKLOG_TASKS = 1000  # enough to keep a few workers busy until the next periodic sync


def sync(resources: Resources, job: Job, progress: Progress) -> None:
    folder = resources.workspace.project(job.project_key)
    project = resources.access.project(folder.key)
    if (settings := project.settings_if_present()) is None:
        log.info(
            "Project %d is no longer in Label Studio; its rounds stay in %s.", folder.key.id, folder.path
        )
        folder.gone.touch()
        return
    config = settings.config
    tasks = project.labels(config, progress)
    if kind := rounds.due(resources, folder, tasks, config):
        resources.queue.put(Job(kind=kind, project=folder.key))
    LabelSummary.of(settings.title, config.classes, tasks).save(LabelSummary.path(folder))
    resources.queue.put(Job(kind=Kind.WARM_UP, project=folder.key))

    version, ahead = model_version(resources, folder.key), resources.settings.ahead
    upcoming, untouched = project.upcoming_task_ids(ahead)
    if settings.has_informative_order:
        project.order_by_version(settings, version, resources.settings.credentials)
        # Ranked again after each round, and whenever half of the ranked tasks may have been used up.
        progress_mark = str(2 * untouched // ahead)
        resources.queue.put(Job(kind=Kind.RANK, project=folder.key, version=f"{version} {progress_mark}"))
    else:
        queue_upcoming(resources, folder.key, upcoming, ranked=False)

    if version != NO_MODEL_VERSION and settings.shows_prelabels:
        requested = sorted(int(path.name) for path in folder.requested.glob("[0-9]*"))[:_BACKLOG_TASKS]
        backlog = requested or project.outdated_task_ids(version, _BACKLOG_TASKS)
        queue_backlog(resources, folder.key, backlog)
    if untouched >= WORTHWHILE_IMAGES and rounds.is_paused(tasks) and not is_calibrated(resources):
        resources.queue.put(Job(kind=Kind.CALIBRATE, project=folder.key))
