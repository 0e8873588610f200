"""The same jobs on RQ, for workers on several machines."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

from redis import Redis, RedisError
from rq import Queue, SimpleWorker
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty

from maskloop.service.job import Job, JobKind
from maskloop.service.queues.interface import MAX_QUEUED_JOBS, QueueFullError
from maskloop_core.errors import MaskloopError

_WAITING_MARK_S = 120  # expires, so that a worker killed as it takes a job cannot block that name for good
_run: ContextVar[Callable[[Job], None]] = ContextVar("run")


class RedisQueue:
    def __init__(self, url: str) -> None:
        try:
            self._redis = Redis.from_url(url, socket_connect_timeout=2, socket_timeout=5)
        except ValueError as error:
            raise MaskloopError(f"REDIS_URL is not valid: {error}") from None
        self._url = url

    def put(self, job: Job) -> None:
        with _explained():
            if self.size() >= MAX_QUEUED_JOBS:
                raise QueueFullError
            if self._redis.set(_waiting_mark(job), 1, nx=True, ex=_WAITING_MARK_S):
                _queue(job.kind, self._redis).enqueue(
                    perform, job.model_dump_json(), job_timeout=-1, result_ttl=0, failure_ttl=3600
                )

    def consume(self, kinds: Sequence[JobKind], run: Callable[[Job], None]) -> None:
        redis = Redis.from_url(self._url)  # RQ gives this one the long time-out that waiting for a job needs

        def unmark_and_run(job: Job) -> None:
            redis.delete(_waiting_mark(job))
            run(job)

        _run.set(unmark_and_run)
        with _explained():
            queues = [_queue(kind, redis) for kind in kinds]
            _LaneWorker(queues, connection=redis, serializer=JSONSerializer).work(logging_level="WARNING")

    def waiting(self, kinds: Sequence[JobKind], at_most: int) -> list[Job]:
        with _explained():
            queued = (each for kind in kinds for each in _queue(kind, self._redis).get_jobs(0, at_most))
            return [Job.model_validate_json(each.args[0]) for each in islice(queued, at_most)]

    def size(self) -> int:
        with _explained(), self._redis.pipeline(transaction=False) as pipeline:
            for kind in JobKind:
                pipeline.llen(_queue(kind, self._redis).key)
            return sum(pipeline.execute())


def perform(job_json: str) -> None:
    """The function that RQ calls, by name, for every job."""
    _run.get()(Job.model_validate_json(job_json))


class _LaneWorker(SimpleWorker):
    """Does not fork, so the models stay loaded, and uses no signals, so it can run in a thread."""

    death_penalty_class = TimerDeathPenalty
    max_connection_wait_time = 5

    def _install_signal_handlers(self) -> None:
        pass


def _queue(kind: JobKind, redis: Redis) -> Queue:
    return Queue(f"maskloop-{kind}", connection=redis, serializer=JSONSerializer)


def _waiting_mark(job: Job) -> str:
    return f"maskloop:waiting:{job.name}"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise MaskloopError(f"Redis does not answer ({error}); start it, or check REDIS_URL.") from None
