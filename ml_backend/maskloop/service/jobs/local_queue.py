"""A queue that needs no server: a folder with a file for each waiting job."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from maskloop.service.jobs.job import MAX_QUEUED_JOBS, Job, Kind, QueueFullError
from maskloop_core.files import write_atomically

_POLL_S = 0.1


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

    def consume(self, kinds: Sequence[Kind], run: Callable[[Job], None]) -> None:
        while True:
            if job := self.take(kinds):
                run(job)
            else:
                time.sleep(_POLL_S)

    def take(self, kinds: Sequence[Kind]) -> Job | None:
        for kind in kinds:
            with suppress(FileNotFoundError):  # another worker was quicker
                for path in sorted(self._folder.glob(f"{kind}-*"), key=lambda path: path.stat().st_mtime_ns):
                    content = path.read_bytes()
                    path.unlink()
                    return Job.model_validate_json(content)
        return None

    def size(self) -> int:
        return sum(1 for _ in self._folder.glob("[!.]*"))
