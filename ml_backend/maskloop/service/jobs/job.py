"""What a job is, and what a queue of them offers."""

import hashlib
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Protocol

from pydantic import BaseModel, ConfigDict

from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError

MAX_QUEUED_JOBS = 10_000


class Kind(StrEnum):
    SYNC = "sync"  # compare Label Studio with the workspace, and queue what follows
    PREPARE = "prepare"  # encode and pre-label a task that comes next
    TRAIN = "train"  # a quick round
    BACKLOG = "backlog"  # pre-label tasks that were asked for, or that hold an earlier round's prediction
    WARM_UP = "warm-up"  # load what a round needs while the first image is being labelled
    RANK = "rank"  # choose the next tasks of the informative order
    ZOOM = "zoom"  # encode the tiles of a large image that comes next
    POLISH = "polish"  # a thorough round and decoder tuning, given up when a quick round is due
    CALIBRATE = "calibrate"  # make the int8 encoder
    EXPORT = "export"  # a download for the status page
    COMMAND = "command"  # a command line handed in by `maskloop submit`


# A worker runs one job of each lane at a time, so a round never holds up the next image. Urgent kinds first.
LANES = (
    (Kind.SYNC, Kind.PREPARE),
    (Kind.TRAIN, Kind.WARM_UP, Kind.RANK, Kind.ZOOM, Kind.BACKLOG, Kind.CALIBRATE, Kind.POLISH),
    (Kind.EXPORT, Kind.COMMAND),
)


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    project: ProjectKey | None = None
    task_ids: tuple[int, ...] = ()
    version: str = ""  # of the models, so that preparing a task again after a round is another job
    rank: int | None = None  # the task's place in the informative order
    arguments: tuple[str, ...] = ()

    @property
    def project_key(self) -> ProjectKey:
        assert self.project, "only a command belongs to no project"
        return self.project

    @property
    def name(self) -> str:
        """Equal jobs have one name, and a queue holds a name once: a burst of webhooks makes one sync."""
        return f"{self.kind}-{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:20]}"


class QueueFullError(MaskloopError):
    def __init__(self) -> None:
        super().__init__(f"{MAX_QUEUED_JOBS:,} jobs are waiting; start a worker with `maskloop worker`.")


class JobQueue(Protocol):
    def put(self, job: Job) -> None:
        """Queue the job unless an equal one is waiting."""

    def consume(self, kinds: Sequence[Kind], run: Callable[[Job], None]) -> None:
        """Run jobs of these kinds as they come, earlier kinds first, until the queue fails."""

    def size(self) -> int: ...
