"""Passing jobs on to the queue: outside the labeller's request, and at a bounded rate."""

import threading
import time

from maskloop.service.job import Job
from maskloop.service.queues import JobQueue
from maskloop.service.status.notes import SERVICE_TOPIC, explain_failure
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError

INTERVAL_S = 1.0


class Hints:
    def __init__(self, queue: JobQueue, workspace: Workspace) -> None:
        self._queue = queue
        self._workspace = workspace
        self._jobs: set[Job] = set()
        self._arrived = threading.Condition()
        threading.Thread(target=self._keep_passing_on, daemon=True).start()

    def add(self, job: Job) -> None:
        with self._arrived:
            self._jobs.add(job)
            self._arrived.notify()

    def pass_on(self) -> None:
        with self._arrived:
            jobs, self._jobs = self._jobs, set()
        try:
            for job in jobs:
                self._queue.put(job)
        except (MaskloopError, OSError) as error:  # the workers' periodic sync makes up for the loss
            self._workspace.problems.report(SERVICE_TOPIC, [explain_failure("Queueing work", error)])

    def _keep_passing_on(self) -> None:
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._jobs)
            self.pass_on()
            time.sleep(INTERVAL_S)
