"""What every queue offers."""

from collections.abc import Callable, Sequence
from typing import Protocol

from maskloop.service.job import Job, JobKind
from maskloop_core.errors import MaskloopError

MAX_QUEUED_JOBS = 10_000


class QueueFullError(MaskloopError):
    def __init__(self) -> None:
        super().__init__(f"{MAX_QUEUED_JOBS:,} jobs are waiting; start a worker with `maskloop worker`.")


class JobQueue(Protocol):
    def put(self, job: Job) -> None:
        """Queue the job unless an equal one is waiting."""

    def consume(self, kinds: Sequence[JobKind], run: Callable[[Job], None]) -> None:
        """Run jobs of these kinds as they come, earlier kinds first, until the queue fails."""

    def waiting(self, kinds: Sequence[JobKind], at_most: int) -> list[Job]:
        """Return the first jobs of these kinds, in the order in which they would run."""

    def size(self) -> int: ...
