"""The worker's training lane on a simulated clock: a round takes as many seconds as it takes CPU seconds.

The round runs in a thread that stops whenever it has caught up with the clock, so it serves no sooner than it
would, and gives way where it would.
"""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Semaphore

from maskloop.loop.round import Effort
from maskloop.service.context import Project
from maskloop.service.job import JobKind
from maskloop.service.jobs.rounds import read_training_state, run_round
from maskloop.service.schedule import GIVES_WAY_TO, TrainingState, due_round
from maskloop.studio.labels import LabelledTask, training_set
from maskloop_core.dataset import Sample
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.progress import Progress

_IDLE_STEP = timedelta(seconds=5)


class Worker:
    def __init__(self, project: Project, config: LabelConfig) -> None:
        self.rounds: Counter[str] = Counter()  # those that were finished, by kind
        self._project, self._config = project, config
        self._tasks: list[LabelledTask] = []
        self._now = datetime.fromtimestamp(0, UTC)
        self._round: _Round | None = None

    def submit(self, sample: Sample) -> None:
        number = len(self._tasks) + 1
        self._tasks.append(LabelledTask(number, self._now.isoformat(), str(number), samples=(sample,)))
        if self._round and due_round(self._state(), self._now) in GIVES_WAY_TO.get(self._round.kind, ()):
            self.stop()

    def work(self, seconds: float) -> None:
        end = self._now + timedelta(seconds=seconds)
        while self._now < end:
            self._round = self._round or self._due_round()
            if self._round is None:
                self._now = min(self._now + _IDLE_STEP, end)
            elif (spent_s := self._round.run_for((end - self._now).total_seconds())) is None:
                self._now = end
            else:
                self.rounds[self._round.kind] += 1
                self._now, self._round = min(self._now + timedelta(seconds=spent_s), end), None

    def stop(self) -> None:
        if self._round:
            self._round.stop()
        self._round = None

    def _state(self) -> TrainingState:
        return read_training_state(self._project, self._tasks, self._config, self._project.encoders())

    def _due_round(self) -> "_Round | None":
        if (kind := due_round(state := self._state(), self._now)) is None:
            return None
        labelled = training_set(self._tasks, self._config)
        effort = Effort.THOROUGH if kind is JobKind.THOROUGH_ROUND else Effort.QUICK
        return _Round(
            kind, partial(run_round, self._project, state, labelled, self._project.encoders(), effort)
        )


class _Stopped(Exception):
    pass


class _Round:
    def __init__(self, kind: JobKind, job: Callable[[Progress], None]) -> None:
        self.kind = kind
        self._go, self._paused = Semaphore(0), Semaphore(0)
        self._until_s, self._is_stopped = 0.0, False
        self._outcome = ThreadPoolExecutor(1).submit(self._run, job)
        self._outcome.add_done_callback(lambda _: self._paused.release())

    def run_for(self, seconds: float) -> float | None:
        """Return the seconds after which it ended, or None if it has not."""
        started_s = time.process_time()
        self._until_s = started_s + seconds
        self._go.release()
        self._paused.acquire()
        if not self._outcome.done():
            return None
        self._outcome.result()
        return time.process_time() - started_s

    def stop(self) -> None:
        self._is_stopped = True
        with suppress(_Stopped):
            self.run_for(0)

    def _run(self, job: Callable[[Progress], None]) -> None:
        self._go.acquire()
        job(self._progress)

    def _progress(self, phase: str, done: int, total: int) -> None:
        if time.process_time() >= self._until_s and not self._is_stopped:
            self._paused.release()
            self._go.acquire()
        if self._is_stopped:
            raise _Stopped
