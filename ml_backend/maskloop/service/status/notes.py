"""The notes that the backend and the workers leave in the workspace for the status page to read."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from maskloop.records import Record
from maskloop.service.job import Job
from maskloop.studio.labels import LabelledTask
from maskloop.workspace import ProjectFolder, Workspace
from maskloop_core.dataset import Provenance
from maskloop_core.errors import MaskloopError

log = logging.getLogger(__name__)

HEARTBEAT_S = 2
_SILENCE_OF_THE_DEAD = timedelta(seconds=30)
_ACCEPTANCE_SPANS = 10
_PROBLEMS_SHOWN = 10


def _now() -> datetime:
    return datetime.now(UTC)


class Activity(BaseModel):
    job: Job
    phase: str
    done: int = 0
    total: int = 0


class Heartbeat(Record):
    name: str
    activities: list[Activity]
    at: datetime = Field(default_factory=_now)

    def leave(self, workspace: Workspace) -> None:
        self.save(workspace.state / "workers" / f"{self.name}.json")

    @classmethod
    def of_living_workers(cls, workspace: Workspace) -> list[Self]:
        living = []
        for path in sorted(workspace.state.glob("workers/[!.]*.json")):
            with suppress(MaskloopError):  # a damaged one is as good as silence
                if (beat := cls.load(path)) and _now() - beat.at < _SILENCE_OF_THE_DEAD:
                    living.append(beat)
                    continue
            path.unlink(missing_ok=True)
        return living


class LastError(Record):
    message: str
    at: datetime = Field(default_factory=_now)

    @classmethod
    def path(cls, workspace: Workspace, project: ProjectFolder | None) -> Path:
        return (project.path if project else workspace.state) / "last-error.json"


def note_failure(workspace: Workspace, project: ProjectFolder | None, doing: str, error: Exception) -> str:
    """Log a failure, leave it for the status page, and return it in plain words."""
    is_foreseen = isinstance(error, MaskloopError | OSError)
    cause = str(error) if is_foreseen else f"an unexpected {type(error).__name__}; the log has the details."
    message = f"{doing} failed: {cause}"
    log.warning("%s", message, exc_info=None if is_foreseen else error)
    with suppress(OSError):  # the failure may be a full disk
        LastError(message=message).save(LastError.path(workspace, project))
    return message


class Acceptance(BaseModel):
    """How the pre-labels fared on a span of consecutive submissions."""

    first: int
    last: int
    offered: int
    accepted: int  # submitted unchanged

    @property
    def share(self) -> float:
        return self.accepted / self.offered


class LabelSummary(Record):
    title: str
    images: int
    partial_images: int
    objects: dict[str, int]  # by class
    acceptance: list[Acceptance]
    problems: list[str]

    @classmethod
    def path(cls, project: ProjectFolder) -> Path:
        return project.path / "labels.json"

    @classmethod
    def of(cls, title: str, classes: tuple[str, ...], tasks: list[LabelledTask]) -> Self:
        samples = [sample for task in tasks for sample in task.samples]
        counts = Counter(instance.label for sample in samples for instance in sample.instances)
        return cls(
            title=title,
            images=len(samples),
            partial_images=sum(sample.partial for sample in samples),
            objects=dict.fromkeys(classes, 0) | counts,
            acceptance=_acceptance(tasks),
            problems=[task.problem for task in tasks if task.problem][:_PROBLEMS_SHOWN],
        )


def _acceptance(tasks: list[LabelledTask]) -> list[Acceptance]:
    span = max(5, -(-len(tasks) // _ACCEPTANCE_SPANS))
    spans: defaultdict[int, list[LabelledTask]] = defaultdict(list)
    for position, task in enumerate(sorted(tasks, key=lambda task: task.submitted_at)):
        if task.offered:
            spans[position - position % span].append(task)
    return [
        Acceptance(
            first=start + 1,
            last=min(start + span, len(tasks)),
            offered=sum(task.offered for task in shown),
            accepted=sum(min(_approved(task), task.offered) for task in shown),
        )
        for start, shown in spans.items()
    ]


def _approved(task: LabelledTask) -> int:
    instances = (instance for sample in task.samples for instance in sample.instances)
    return sum(instance.provenance is Provenance.APPROVED for instance in instances)
