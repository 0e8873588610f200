"""The worker: a thread for each lane of jobs, a heartbeat, and a periodic sync for missed webhooks."""

import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import NoReturn

from maskloop.service.context import Context, Project
from maskloop.service.failures import Failures
from maskloop.service.job import TITLES, Job, JobKind
from maskloop.service.jobs import deliveries, ordering, preparing, results, rounds, segmenter, sync
from maskloop.service.memory import give_back_freed_memory
from maskloop.service.priority import take_lowest_priority
from maskloop.service.results.downloads import download_job
from maskloop.service.schedule import GIVES_WAY_TO, LANES, gives_way
from maskloop.service.status.notes import (
    HEARTBEAT_S,
    SERVICE_TOPIC,
    Activity,
    Heartbeat,
    explain_failure,
    note_unreadable,
)
from maskloop.settings import Settings
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.files import remove_leftovers
from maskloop_core.progress import Progress

SYNC_PERIOD_S = 30
_SETTLED_S = 600
_RETRY_S = 5
_LOOK_ROUND_S = 0.2  # how often optional work looks for a job to give way to

_WORK: dict[JobKind, Callable[[Project, Job, Progress], list[Job]]] = {
    JobKind.SYNC: sync.sync,
    JobKind.PREPARE: preparing.prepare,
    JobKind.AHEAD: preparing.prepare,
    JobKind.QUICK_ROUND: rounds.train,
    JobKind.RETRIEVE: preparing.prepare,
    JobKind.WARM_UP: rounds.warm_up,
    JobKind.RANK: ordering.rank_candidates,
    JobKind.TILES: preparing.encode_tiles,
    JobKind.REFRESH: preparing.prepare,
    JobKind.THOROUGH_ROUND: rounds.train,
    JobKind.EXPORT: deliveries.export,
    JobKind.SEGMENTER: deliveries.export,
    JobKind.LABEL_ALL: results.label_all,
    JobKind.SURVEY: results.draw_checks,
}
# Every sync asks for these again, and repeating them changes nothing.
_SETTLING = (JobKind.PREPARE, JobKind.AHEAD, JobKind.WARM_UP, JobKind.RANK, JobKind.TILES)


class _GivingWay(Exception):
    """Stops optional work, which the next sync asks for again."""


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._context = Context(settings)
        self._failures = Failures(self._context.workspace)
        self._settled: set[Job] = set()
        self._name = f"{socket.gethostname()}-{os.getpid()}"
        self._activities: dict[Job, Activity] = {}

    def run_until_interrupted(self) -> NoReturn:
        _ = self._context.access.studio, self._context.queue  # a missing setting should end the command
        take_lowest_priority()
        give_back_freed_memory()
        threading.Thread(target=self._load_early, daemon=True).start()
        workspace = self._context.workspace
        for folder in (workspace.state, workspace.cache, *workspace.served_images.glob("maskloop-*")):
            remove_leftovers(folder, recursive=True)
        Heartbeat.forget_all(workspace)
        with workspace.starting_lock():
            pass
        for failure in self._failures.all():  # whoever restarts a worker may have mended their cause
            self._failures.forget(failure.job)
        for project in workspace.projects():
            with suppress(MaskloopError):  # a queue that is down is reported below
                if results.unfinished_marker(project).exists():
                    self._context.queue.put(Job(kind=JobKind.LABEL_ALL, project=project.key))
                if segmenter.unfinished_marker(project).exists():
                    self._context.queue.put(download_job(project.key, "segmenter"))
        for kinds in LANES:
            threading.Thread(target=self._consume, args=(kinds,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            self._keep_time()
        os._exit(0)  # an orderly exit would tear the libraries down under the lanes, and any job may be lost

    def run(self, job: Job) -> None:
        """Do one job. A failure is recorded, and the schedule decides when to try again."""
        if job in self._settled:
            return
        workspace = self._context.workspace
        try:
            for following in self._perform(job, self._reporter(job)):
                self._context.queue.put(following)
            self._failures.forget(job)
            self._settle(job)
        except _GivingWay:
            pass
        except Exception as error:
            if isinstance(error, UnreadableImageError) and job.project and len(job.task_ids) == 1:
                self._settle(job)
                note_unreadable(workspace.project(job.project), job.task_ids[0], error)
            else:
                self._failures.record(job, explain_failure(TITLES[job.kind], error))
        finally:
            self._activities.pop(job, None)

    def _load_early(self) -> None:
        """Use the seconds in which Label Studio starts. If this fails, the warm-up job says why."""
        if self._context.settings.prelabeller is None:
            with suppress(Exception):
                rounds.load_training(self._context.settings, self._context.workspace)

    def _perform(self, job: Job, progress: Progress) -> list[Job]:
        progress(TITLES[job.kind], 0, 0)
        if job.project is None:
            deliveries.run_command(self._context.workspace, job, progress)
            return []
        return _WORK[job.kind](self._context.project(job.project), job, progress)

    def _reporter(self, job: Job) -> Progress:
        next_look_s = 0.0

        def progress(phase: str, done: int, total: int) -> None:
            nonlocal next_look_s
            self._activities[job] = Activity(job=job, phase=phase, done=done, total=total)
            if job.kind in GIVES_WAY_TO and time.monotonic() >= next_look_s:
                next_look_s = time.monotonic() + _LOOK_ROUND_S
                if gives_way(job, self._rivals(job)):
                    raise _GivingWay

        return progress

    def _rivals(self, job: Job) -> list[Job]:
        """Return jobs that wait, that share this worker's cores, or that wait elsewhere for this project."""
        workers = Heartbeat.of_living_workers(self._context.workspace)
        elsewhere = (
            each.job for worker in workers if worker.name != self._name for each in worker.activities
        )
        return [
            *self._context.queue.waiting(GIVES_WAY_TO[job.kind], at_most=1),
            *list(self._activities),
            *(other for other in elsewhere if other.project == job.project),
        ]

    def _settle(self, job: Job) -> None:
        if job.kind in _SETTLING:
            self._settled.add(job)

    def _consume(self, kinds: Sequence[JobKind]) -> None:
        while True:
            try:
                self._context.queue.consume(kinds, self.run)
            except Exception as error:
                self._context.workspace.problems.report(
                    SERVICE_TOPIC, [explain_failure("Waiting for jobs", error)]
                )
            time.sleep(_RETRY_S)

    def _keep_time(self) -> None:
        for beat in count():
            with suppress(OSError):  # a full disk must not end the worker
                heartbeat = Heartbeat(name=self._name, activities=list(self._activities.values()))
                heartbeat.leave(self._context.workspace)
            if beat % (_SETTLED_S // HEARTBEAT_S) == 0:
                self._settled.clear()
            if beat % (SYNC_PERIOD_S // HEARTBEAT_S) == 0:
                self._tend()
            time.sleep(HEARTBEAT_S)

    def _tend(self) -> None:
        context = self._context
        try:
            context.access.images.trim(context.settings.image_cache_mb * 10**6)
            for project in context.workspace.projects():
                context.queue.put(Job(kind=JobKind.SYNC, project=project.key))
            context.workspace.problems.clear(SERVICE_TOPIC)
        except Exception as error:
            context.workspace.problems.report(SERVICE_TOPIC, [explain_failure("Queueing work", error)])
