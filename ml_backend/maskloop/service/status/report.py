"""The state of a workspace, gathered once for the page, the command line and the metrics."""

from datetime import UTC, datetime

from pydantic import BaseModel

from maskloop.loop.history import Round, read_history, serving_round
from maskloop.service.context import Resources
from maskloop.service.jobs.deliveries import archive_path
from maskloop.service.status.notes import Activity, Heartbeat, LabelSummary, LastError
from maskloop.workspace import ProjectFolder, Workspace
from maskloop_core.errors import MaskloopError

EXPORT_FORMATS = ("yolo", "coco", "voc")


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
    activities: list[Activity]  # those that belong to no project
    last_error: LastError | None
    projects: list[ProjectStatus]


def read_status(resources: Resources) -> Status:
    workspace = resources.workspace
    workers = Heartbeat.of_living_workers(workspace)
    activities = [activity for worker in workers for activity in worker.activities]
    last_error = LastError.load(LastError.path(workspace, None))
    try:
        queued_jobs = resources.queue.size()
    except MaskloopError as error:
        queued_jobs, last_error = None, LastError(message=str(error))
    return Status(
        workers=len(workers),
        queued_jobs=queued_jobs,
        activities=[activity for activity in activities if activity.project_id is None],
        last_error=last_error,
        projects=[_project_status(workspace, project, activities) for project in workspace.projects()],
    )


def _project_status(
    workspace: Workspace, project: ProjectFolder, activities: list[Activity]
) -> ProjectStatus:
    serving = serving_round(project.rounds)
    archives = {format: archive_path(project, format) for format in EXPORT_FORMATS}
    return ProjectStatus(
        id=project.key.id,
        key=str(project.key),
        activities=[activity for activity in activities if activity.project_id == project.key.id],
        labels=LabelSummary.load(LabelSummary.path(project)),
        rounds=read_history(project.rounds),
        serving=serving.number if serving else None,
        exports={
            format: datetime.fromtimestamp(path.stat().st_mtime, UTC) if path.exists() else None
            for format, path in archives.items()
        },
        last_error=LastError.load(LastError.path(workspace, project)),
    )
