"""The worker: a thread for each lane of jobs, a heartbeat, and a periodic sync for missed webhooks."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import NoReturn

import psutil

from maskloop.service.context import Resources
from maskloop.service.jobs import calibrating, deliveries, ordering, preparing, rounds, sync
from maskloop.service.jobs.job import LANES, Job, Kind
from maskloop.service.status.notes import HEARTBEAT_S, Activity, Heartbeat, note_failure
from maskloop.settings import Settings
from maskloop_core.errors import UnreadableImageError
from maskloop_core.progress import Progress

SYNC_PERIOD_S = 30
_SETTLED_S = 600
_RETRY_S = 5

_WORK: dict[Kind, tuple[str, Callable[[Resources, Job, Progress], None]]] = {
    Kind.SYNC: ("Syncing with Label Studio", sync.sync),
    Kind.PREPARE: ("Preparing the next images", preparing.prepare),
    Kind.TRAIN: ("Training", rounds.train),
    Kind.BACKLOG: ("Pre-labelling", preparing.prepare),
    Kind.ZOOM: ("Encoding tiles", preparing.encode_tiles),
    Kind.WARM_UP: ("Loading the detector", rounds.warm_up),
    Kind.RANK: ("Choosing the next images", ordering.rank_candidates),
    Kind.POLISH: ("Refining the models", rounds.train),
    Kind.CALIBRATE: ("Calibrating a faster encoder", calibrating.calibrate),
    Kind.EXPORT: ("Exporting", deliveries.export),
    Kind.COMMAND: ("A submitted command", deliveries.run_command),
}


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._resources = Resources(settings)
        self._settled: set[Job] = set()  # every sync asks for these again, and repeating them changes nothing
        self._name = f"{socket.gethostname()}-{os.getpid()}"
        self._activities: dict[Kind, Activity] = {}

    def run_until_interrupted(self) -> NoReturn:
        _ = self._resources.access.studio, self._resources.queue  # a missing setting should end the command
        _yield_to_clicks()
        for kinds in LANES:
            threading.Thread(target=self._consume, args=(kinds,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            self._keep_time()
        os._exit(0)  # an orderly exit would tear the libraries down under the lanes, and any job may be lost

    def _keep_time(self) -> None:
        for beat in count():
            with suppress(OSError):  # a full disk must not end the worker
                Heartbeat(name=self._name, activities=list(self._activities.values())).leave(
                    self._resources.workspace
                )
            if beat % (_SETTLED_S // HEARTBEAT_S) == 0:
                self._settled.clear()
            if beat % (SYNC_PERIOD_S // HEARTBEAT_S) == 0:
                self._tend()
            time.sleep(HEARTBEAT_S)

    def run(self, job: Job) -> None:
        """Do one job. A failure is noted for the status page, and the next sync decides what to try again."""
        if job in self._settled:
            return
        doing, work = _WORK[job.kind]
        workspace = self._resources.workspace

        def progress(phase: str, done: int, total: int) -> None:
            project_id = job.project.id if job.project else None
            self._activities[job.kind] = Activity(project_id=project_id, phase=phase, done=done, total=total)

        progress(doing, 0, 0)
        try:
            work(self._resources, job, progress)
            self._settle(job)
        except rounds.RoundIsDue:
            pass
        except Exception as error:
            if isinstance(error, UnreadableImageError):
                self._settle(job)
            note_failure(workspace, workspace.project(job.project) if job.project else None, doing, error)
        finally:
            del self._activities[job.kind]

    def _settle(self, job: Job) -> None:
        if job.kind in (Kind.PREPARE, Kind.WARM_UP, Kind.RANK, Kind.ZOOM):
            self._settled.add(job)

    def _consume(self, kinds: Sequence[Kind]) -> None:
        while True:
            try:
                self._resources.queue.consume(kinds, self.run)
            except Exception as error:
                note_failure(self._resources.workspace, None, "Waiting for jobs", error)
            time.sleep(_RETRY_S)

    def _tend(self) -> None:
        resources = self._resources
        try:
            resources.access.images.trim(resources.settings.image_cache_mb * 10**6)
            for project in resources.workspace.projects():
                resources.queue.put(Job(kind=Kind.SYNC, project=project.key))
        except Exception as error:
            note_failure(resources.workspace, None, "Queueing work", error)


def _yield_to_clicks() -> None:
    """Take the lowest priority. On Linux it belongs to a thread, so this comes before any is started."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or PyTorch's threads spin while one is held up
    if sys.platform == "win32":
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS)
    else:
        os.nice(19)
