"""The jobs whose last attempt failed, kept in the workspace so that every worker backs off."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from maskloop.records import Record
from maskloop.service.job import Job
from maskloop.workspace import Workspace


class Failure(Record):
    job: Job
    attempts: int  # in a row
    at: datetime
    message: str


class Failures:
    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.state / "failures"

    def all(self) -> list[Failure]:
        return list(filter(None, map(Failure.load_if_sound, sorted(self._folder.glob("[!.]*.json")))))

    def record(self, job: Job, message: str) -> None:
        earlier = Failure.load_if_sound(self._path(job))
        attempts = earlier.attempts + 1 if earlier else 1
        with suppress(OSError):  # the failure may be a full disk
            Failure(job=job, attempts=attempts, at=datetime.now(UTC), message=message).save(self._path(job))

    def forget(self, job: Job) -> None:
        self._path(job).unlink(missing_ok=True)

    def _path(self, job: Job) -> Path:
        return self._folder / f"{job.name}.json"
