"""The state of a workspace, gathered once for the page, the command line and the metrics."""

from datetime import UTC, datetime
from itertools import chain

from pydantic import BaseModel

from maskloop.loop.registry import Registry
from maskloop.loop.round import Round
from maskloop.problems import Problem, disk_problems, listed
from maskloop.service.failures import Failure, Failures
from maskloop.service.job import TITLES, Job, JobState
from maskloop.service.prelabelling import NO_MODEL_VERSION
from maskloop.service.queues import JobQueue
from maskloop.service.schedule import LANES, retry_at
from maskloop.service.status.notes import Activity, Heartbeat
from maskloop.service.status.summary import LabelSummary
from maskloop.workspace import ProjectFolder, ProjectKey, Workspace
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
    problems: list[Problem]

    @property
    def has_model(self) -> bool:
        """A round serves, or the operator has named a pre-labeller."""
        return bool(self.serving or (self.labels and self.labels.model_version not in ("", NO_MODEL_VERSION)))


class Status(BaseModel):
    workers: int
    queued_jobs: int | None  # None if the queue does not answer
    jobs: list[JobStatus]  # of all projects: those that run, the first that wait, and those that failed
    activities: list[Activity]  # those that belong to no project
    problems: list[Problem]  # those that belong to no project
    projects: list[ProjectStatus]


def read_status(workspace: Workspace, queue: JobQueue) -> Status:
    workers = Heartbeat.of_living_workers(workspace)
    activities = [activity for worker in workers for activity in worker.activities]
    failures = Failures(workspace).all()
    problems = [*disk_problems(workspace.root), *workspace.problems.current(), *_failed(failures, None)]
    try:
        queued_jobs, waiting = queue.size(), queue.waiting(list(chain(*LANES)), _WAITING_JOBS_SHOWN)
    except MaskloopError as error:
        queued_jobs, waiting = None, []
        problems.append(Problem(message=str(error), since=datetime.now(UTC)))
    return Status(
        workers=len(workers),
        queued_jobs=queued_jobs,
        jobs=[
            *(JobStatus(job=each.job, state=JobState.RUNNING, text=each.phase) for each in activities),
            *(JobStatus(job=job, state=JobState.QUEUED, text=TITLES[job.kind]) for job in waiting),
            *(
                JobStatus(job=each.job, state=JobState.FAILED, text=each.message, retry_at=retry_at(each))
                for each in failures
            ),
        ],
        activities=[activity for activity in activities if activity.job.project is None],
        problems=listed(problems),
        projects=[_project_status(project, activities, failures) for project in workspace.projects()],
    )


def _project_status(
    project: ProjectFolder, activities: list[Activity], failures: list[Failure]
) -> ProjectStatus:
    registry = Registry(project.rounds)
    serving = registry.serving_round()
    archives = {format: project.archive(format) for format in EXPORT_FORMATS}
    return ProjectStatus(
        id=project.key.id,
        key=str(project.key),
        activities=[activity for activity in activities if activity.job.project == project.key],
        labels=LabelSummary.load_if_sound(LabelSummary.path(project)),
        rounds=registry.rounds(),
        serving=serving.number if serving else None,
        exports={
            format: datetime.fromtimestamp(path.stat().st_mtime, UTC) if path.exists() else None
            for format, path in archives.items()
        },
        problems=listed([*project.problems.current(), *_failed(failures, project.key)]),
    )


def _failed(failures: list[Failure], project: ProjectKey | None) -> list[Problem]:
    return [Problem(message=each.message, since=each.at) for each in failures if each.job.project == project]
