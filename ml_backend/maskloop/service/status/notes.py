"""The notes that the backend and the workers leave in the workspace for the project page to read."""

import logging
import re
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import BaseModel, Field

from maskloop.records import Record
from maskloop.service.job import Job
from maskloop.workspace import ProjectFolder, Workspace
from maskloop_core.errors import MaskloopError

log = logging.getLogger(__name__)

HEARTBEAT_S = 2
TASK_TOPIC = "task "  # with its id
SERVICE_TOPIC = "service"  # the queue and the workspace themselves
_SILENCE_OF_THE_DEAD = timedelta(seconds=30)
_ACCEPTANCE_SPANS = 10


def _now() -> datetime:
    return datetime.now(UTC)


class Activity(BaseModel):
    job: Job
    phase: str
    done: int = 0
    total: int = 0


class Heartbeat(Record):
    name: str
    activities: list[Activity]
    at: datetime = Field(default_factory=_now)

    def leave(self, workspace: Workspace) -> None:
        self.save(workspace.state / "workers" / f"{self.name}.json")

    @staticmethod
    def forget_all(workspace: Workspace) -> None:
        """The living soon leave new ones, and the dead are no longer shown at work."""
        for path in workspace.state.glob("workers/[!.]*.json"):
            path.unlink(missing_ok=True)

    @classmethod
    def of_living_workers(cls, workspace: Workspace) -> list[Self]:
        living = []
        for path in sorted(workspace.state.glob("workers/[!.]*.json")):
            if (beat := cls.load_if_sound(path)) and _now() - beat.at < _SILENCE_OF_THE_DEAD:
                living.append(beat)
            else:
                path.unlink(missing_ok=True)
        return living


def explain_failure(doing: str, error: Exception) -> str:
    """Log a failure, and return it in plain words."""
    is_foreseen = isinstance(error, MaskloopError | OSError)
    cause = str(error) if is_foreseen else f"an unexpected {type(error).__name__}; the log has the details."
    message = f"{doing} failed: {cause}"
    log.warning("%s", message, exc_info=None if is_foreseen else error)
    return message


def note_unreadable(project: ProjectFolder, task_id: int, error: Exception) -> None:
    """Keep the task among the problems until a sync can read its images, or finds it deleted."""
    message = explain_failure(f"Reading task {task_id}", error)
    message = re.sub(r"\b[0-9a-f]{32}(\.\w+)?", "its file", message)  # a download is named by a digest
    if ";" not in message:  # it names no remedy of its own
        message += " Give it a sound copy of the image, or delete the task."
    project.problems.report(f"{TASK_TOPIC}{task_id}", [message])
