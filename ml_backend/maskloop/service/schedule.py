"""Which jobs a project needs and which job gives way to which. Nothing here does I/O or reads a clock."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby

from pydantic import Field

from maskloop.records import Record
from maskloop.service.failures import Failure
from maskloop.service.job import Job, JobKind
from maskloop.workspace import ProjectKey

_LONG = (JobKind.EXPORT, JobKind.LABEL_ALL, JobKind.SURVEY, JobKind.COMMAND)
# Somebody pressed a button for these or submitted them, and no sync asks for them again.
BY_REQUEST = (*_LONG, JobKind.SEGMENTER)

# A worker runs one job of each lane at a time, so a round never holds up the next image. Urgent kinds first.
LANES = (
    (JobKind.SYNC, JobKind.PREPARE, JobKind.AHEAD),
    (
        *(JobKind.QUICK_ROUND, JobKind.RETRIEVE, JobKind.WARM_UP, JobKind.RANK, JobKind.TILES),
        *(JobKind.REFRESH, JobKind.THOROUGH_ROUND),
    ),
    _LONG,
    (JobKind.SEGMENTER,),
)

_AWAITED = (JobKind.QUICK_ROUND, JobKind.RETRIEVE)
# A job stops for these kinds, and the next sync asks for it again. The last takes minutes of every core.
GIVES_WAY_TO: Mapping[JobKind, tuple[JobKind, ...]] = {
    JobKind.AHEAD: (JobKind.QUICK_ROUND,),  # it would take half of the cores, for pre-labels soon outdated
    JobKind.RANK: _AWAITED,
    JobKind.TILES: _AWAITED,
    JobKind.REFRESH: (*_AWAITED, JobKind.LABEL_ALL),
    JobKind.THOROUGH_ROUND: (*_AWAITED, *BY_REQUEST),
}

_BATCH_SHARE = 0.1  # of the labelled images: so every image counts at first, and batches grow later
_PAUSE = timedelta(seconds=60)  # with no Submit for this long, the labellers are taken to be away
_MIN_TASKS_FOR_THOROUGH = 5
_BUSY_TASKS_FOR_THOROUGH = 20  # from here on, quick rounds are far enough apart for one between them
_GROWTH = 1.5  # of the labelled tasks, between thorough rounds without a pause, and between tunings
_NEXT_TASKS = 2  # the open one and the next. Only they get tiles, since a 20-megapixel frame has 35
_TASKS_PER_JOB = 16
_FIRST_RETRY, _LONGEST_RETRY = timedelta(seconds=15), timedelta(hours=1)


class Trained(Record):
    """What the latest rounds saw."""

    annotations: dict[int, str] = Field(default_factory=dict)  # by task
    recipe: str = ""
    serving: int | None = None
    thorough_labels: str = ""  # the digest of the latest thorough round's
    thorough_tasks: int = 0
    tuned_tasks: int = 0


@dataclass(frozen=True)
class TrainingState:
    annotations: Mapping[int, str]  # by task: a stamp that moves with its labels
    has_objects: bool
    changed_at: datetime | None  # of the task that changed last
    trained: Trained
    recipe: str = ""  # the classes, and the parts that a model would be made of now
    serving: int | None = None  # the round
    requested: bool = False  # by Start Training
    batch: int | None = None
    trains_detector: bool = True  # unless the operator has named a pre-labeller

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self.annotations.items())).encode()).hexdigest()

    @property
    def is_tuning_due(self) -> bool:
        return len(self.annotations) >= _GROWTH * self.trained.tuned_tasks

    def is_paused(self, now: datetime) -> bool:
        return self.changed_at is None or now - self.changed_at > _PAUSE


@dataclass(frozen=True)
class ProjectState:
    key: ProjectKey
    training: TrainingState
    version: str = ""  # of the pre-labeller and the encoder
    upcoming: Sequence[int] = ()  # tasks, in the order of the label stream
    ranks: bool = False  # the order is the informative one, so `upcoming` only says how many to choose
    untouched: int = 0
    requested: Sequence[int] = ()  # tasks that await Retrieve Predictions and can be pre-labelled
    outdated: Sequence[int] = ()  # tasks that hold an earlier model's prediction
    failures: Sequence[Failure] = ()


def due_round(state: TrainingState, now: datetime) -> JobKind | None:
    if not state.has_objects:
        return None
    trained, labels = state.trained, state.annotations
    changes = sum(
        labels.get(task) != trained.annotations.get(task) for task in {*labels, *trained.annotations}
    )
    batch = state.batch or max(1, int(_BATCH_SHARE * len(labels)))
    is_outdated = bool(trained.annotations) and (trained.recipe, trained.serving) != (
        state.recipe,
        state.serving,
    )
    if state.trains_detector and (changes >= batch or is_outdated or (changes and state.requested)):
        return JobKind.QUICK_ROUND

    awaits_batch = state.trains_detector and changes and state.batch
    if len(labels) < _MIN_TASKS_FOR_THOROUGH or awaits_batch or trained.thorough_labels == state.digest:
        return None
    has_grown = len(labels) >= max(_BUSY_TASKS_FOR_THOROUGH, _GROWTH * trained.thorough_tasks)
    return JobKind.THOROUGH_ROUND if has_grown or state.is_paused(now) else None


def needed_jobs(state: ProjectState, now: datetime) -> Iterator[Job]:
    """Yield all that the project needs, whether or not it is queued, running or failing."""
    key, training = state.key, state.training
    kind = due_round(training, now)
    if kind is JobKind.QUICK_ROUND or (kind and not state.requested):
        yield Job(kind=kind, project=key, version=f"{training.digest} {training.recipe}")
    if training.trains_detector:
        yield Job(kind=JobKind.WARM_UP, project=key)
        if training.has_objects and not (kind or training.trained.annotations):  # the first batch is filling
            yield from (Job(kind=JobKind.TILES, project=key, task_ids=(id,)) for id in training.annotations)
    if not state.ranks:
        yield from preparing_jobs(key, state.upcoming, state.version, ranked=False)
    elif (
        state.upcoming
    ):  # again after each round, and whenever half of the ranked tasks may have been used up
        mark = 2 * state.untouched // len(state.upcoming)
        yield Job(kind=JobKind.RANK, project=key, version=f"{state.version} {mark}")
    if state.requested:
        yield from _in_groups(JobKind.RETRIEVE, key, state.requested)
        return
    # Once a model is retired, the jobs that prepare these are those from before it, and count as done.
    prepared = state.upcoming if training.serving and not state.ranks else ()
    yield from _in_groups(JobKind.REFRESH, key, [id for id in state.outdated if id not in prepared])


def plan(state: ProjectState, now: datetime) -> list[Job]:
    """Return the jobs to queue now. One that has failed waits, unless it is a round that was asked for."""
    backing_off = {failure.job for failure in state.failures if now < retry_at(failure)}
    return [
        job
        for job in needed_jobs(state, now)
        if job not in backing_off or (job.kind is JobKind.QUICK_ROUND and state.training.requested)
    ]


def retry_at(failure: Failure) -> datetime:
    doublings = min(failure.attempts - 1, 20)
    return failure.at + min(_FIRST_RETRY * 2**doublings, _LONGEST_RETRY)


def preparing_jobs(key: ProjectKey, task_ids: Sequence[int], version: str, *, ranked: bool) -> Iterator[Job]:
    for place, task_id in enumerate(task_ids):
        rank = place if ranked else None
        # No sync would ask for a ranked one again, so that cannot give way.
        kind = JobKind.PREPARE if ranked or place < _NEXT_TASKS else JobKind.AHEAD
        yield Job(kind=kind, project=key, task_ids=(task_id,), version=version, rank=rank)
    for task_id in task_ids[:_NEXT_TASKS]:
        yield Job(kind=JobKind.TILES, project=key, task_ids=(task_id,))


def gives_way(job: Job, others: Iterable[Job]) -> bool:
    return any(other.kind in GIVES_WAY_TO.get(job.kind, ()) for other in others)


def _in_groups(kind: JobKind, key: ProjectKey, task_ids: Sequence[int]) -> Iterator[Job]:
    """The groups do not depend on what is done already, so that a repeat is the same job."""
    for _, group in groupby(sorted(task_ids), lambda task_id: task_id // _TASKS_PER_JOB):
        yield Job(kind=kind, project=key, task_ids=tuple(group))
