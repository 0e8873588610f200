"""The state of a workspace, gathered once for the page, the command line and the metrics."""

from datetime import UTC, datetime
from itertools import chain

from pydantic import BaseModel

from maskloop.loop.registry import Registry
from maskloop.loop.round import Round
from maskloop.service.failures import Failures
from maskloop.service.job import TITLES, Job, JobState
from maskloop.service.queues import JobQueue
from maskloop.service.schedule import LANES, retry_at
from maskloop.service.status.notes import Activity, Heartbeat, LabelSummary, LastError
from maskloop.workspace import ProjectFolder, Workspace
from maskloop_core.errors import MaskloopError

EXPORT_FORMATS = ("yolo", "coco", "voc")
_WAITING_JOBS_SHOWN = 50


class JobStatus(BaseModel):
    job: Job
    state: JobState
    text: str  # what it does, or why it failed
    retry_at: datetime | None = None


class ProjectStatus(BaseModel):
    id: int
    key: str
    activities: list[Activity]
    labels: LabelSummary | None  # None until the first sync
    rounds: list[Round]
    serving: int | None
    exports: dict[str, datetime | None]  # by format: when its download was made
    last_error: LastError | None


class Status(BaseModel):
    workers: int
    queued_jobs: int | None  # None if the queue does not answer
    jobs: list[JobStatus]  # of all projects: those that run, the first that wait, and those that failed
    activities: list[Activity]  # those that belong to no project
    last_error: LastError | None
    projects: list[ProjectStatus]


def read_status(workspace: Workspace, queue: JobQueue) -> Status:
    workers = Heartbeat.of_living_workers(workspace)
    activities = [activity for worker in workers for activity in worker.activities]
    last_error = LastError.load(LastError.path(workspace, None))
    try:
        queued_jobs, waiting = queue.size(), queue.waiting(list(chain(*LANES)), _WAITING_JOBS_SHOWN)
    except MaskloopError as error:
        queued_jobs, waiting, last_error = None, [], LastError(message=str(error))
    return Status(
        workers=len(workers),
        queued_jobs=queued_jobs,
        jobs=[
            *(JobStatus(job=each.job, state=JobState.RUNNING, text=each.phase) for each in activities),
            *(JobStatus(job=job, state=JobState.QUEUED, text=TITLES[job.kind]) for job in waiting),
            *(
                JobStatus(job=each.job, state=JobState.FAILED, text=each.message, retry_at=retry_at(each))
                for each in Failures(workspace).all()
            ),
        ],
        activities=[activity for activity in activities if activity.job.project is None],
        last_error=last_error,
        projects=[_project_status(workspace, project, activities) for project in workspace.projects()],
    )


def _project_status(
    workspace: Workspace, project: ProjectFolder, activities: list[Activity]
) -> ProjectStatus:
    registry = Registry(project.rounds)
    serving = registry.serving_round()
    archives = {format: project.archive(format) for format in EXPORT_FORMATS}
    return ProjectStatus(
        id=project.key.id,
        key=str(project.key),
        activities=[activity for activity in activities if activity.job.project == project.key],
        labels=LabelSummary.load(LabelSummary.path(project)),
        rounds=registry.rounds(),
        serving=serving.number if serving else None,
        exports={
            format: datetime.fromtimestamp(path.stat().st_mtime, UTC) if path.exists() else None
            for format, path in archives.items()
        },
        last_error=LastError.load(LastError.path(workspace, project)),
    )
