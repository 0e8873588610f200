"""A queue that needs no server: a folder with a file for each waiting job."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from maskloop.service.job import Job, JobKind
from maskloop.service.queues.interface import MAX_QUEUED_JOBS, QueueFullError
from maskloop_core.files import write_atomically

_POLL_S = 0.1
_KINDS = frozenset(JobKind)


class LocalQueue:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, job: Job) -> None:
        path = self._folder / job.name
        if path.exists():
            return
        if self.size() >= MAX_QUEUED_JOBS:
            raise QueueFullError
        write_atomically(path, job.model_dump_json().encode())
        with suppress(FileNotFoundError):  # a worker has taken it already
            now_ns = time.time_ns()  # the file system's own clock is too coarse to keep the order
            os.utime(path, ns=(now_ns, now_ns))

    def consume(self, kinds: Sequence[JobKind], run: Callable[[Job], None]) -> None:
        while True:
            if job := self.take(kinds):
                run(job)
            else:
                time.sleep(_POLL_S)

    def take(self, kinds: Sequence[JobKind]) -> Job | None:
        for path, job in self._read(kinds):
            with suppress(FileNotFoundError):  # another worker was quicker
                path.unlink()
                return job
        return None

    def waiting(self, kinds: Sequence[JobKind], at_most: int) -> list[Job]:
        return [job for _, job in islice(self._read(kinds), at_most)]

    def size(self) -> int:
        return sum(path.name.rpartition("-")[0] in _KINDS for path in self._folder.glob("*"))

    def _read(self, kinds: Sequence[JobKind]) -> Iterator[tuple[Path, Job]]:
        for kind in kinds:
            for path in sorted(self._folder.glob(f"{kind}-*"), key=_queued_ns):
                with suppress(FileNotFoundError):
                    yield path, Job.model_validate_json(path.read_bytes())


def _queued_ns(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return 0
