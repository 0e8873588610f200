"""How far a project is, and how much correcting its pre-labels take. Each sync writes this anew."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from maskloop.records import Record
from maskloop.service.results.survey import SurveyReport
from maskloop.studio.labels import LabelledTask
from maskloop.workspace import ProjectFolder
from maskloop_core.dataset import Provenance
from maskloop_core.label_studio.config import LabelConfig

_MOST_SPANS = 40


def labels_stamp(config: LabelConfig, tasks: Sequence[LabelledTask], newest: tuple[int, int]) -> str:
    """Digest a project's labels. `newest` is what `count_tasks` returns."""
    labels = [(task.id, task.annotation, len(task.samples)) for task in tasks]
    return hashlib.sha256(repr((config.classes, labels, newest)).encode()).hexdigest()[:16]


class Corrections(BaseModel):
    """The work that went into a span of consecutive submissions."""

    first: int
    last: int
    prelabelled: int  # the submissions that began with pre-labels
    objects: int
    corrections: int  # objects drawn, changed or deleted; one that replaces another counts once

    @property
    def images(self) -> int:
        return self.last - self.first + 1


class LabelSummary(Record):
    title: str
    images: int  # those that are labelled, partly or completely
    partial_images: int
    objects: dict[str, int]  # by class
    tasks: int = 0
    labelled_tasks: int = 0
    skipped_tasks: int = 0
    left_out: dict[str, int] = Field(default_factory=dict)  # submitted images that a dataset lacks, by reason
    corrections: list[Corrections] = Field(default_factory=list)
    stamp: str = ""
    model_version: str = ""
    idle_request_at: datetime | None = None  # when Start Training last found nothing new to learn
    survey: SurveyReport | None = None
    survey_stamp: str = ""

    @classmethod
    def path(cls, project: ProjectFolder) -> Path:
        return project.path / "labels.json"

    @classmethod
    def of(
        cls,
        title: str,
        config: LabelConfig,
        tasks: Sequence[LabelledTask],
        newest: tuple[int, int],
        untouched: int,
    ) -> Self:
        samples = [sample for task in tasks for sample in task.samples]
        counts = Counter(instance.label for sample in samples for instance in sample.instances)
        reviewed = [sample for sample in samples if sample.reviewed]
        left_out = {
            "partly labelled, so the rest would be learned as background": sum(s.partial for s in reviewed),
            "filled in from predictions that nobody has looked at": len(samples) - len(reviewed),
            "unreadable": sum(not task.samples for task in tasks),
            "labelled with boxes alone, which only COCO can hold": sum(
                not sample.partial and any(each.box_only for each in sample.instances) for sample in reviewed
            ),
        }
        return cls(
            title=title,
            images=len(samples),
            partial_images=sum(sample.partial for sample in samples),
            objects=dict.fromkeys(config.classes, 0) | counts,
            tasks=newest[0],
            labelled_tasks=len(tasks),
            skipped_tasks=max(0, newest[0] - untouched - len(tasks)),
            left_out={reason: count for reason, count in left_out.items() if count},
            corrections=_corrections(tasks),
            stamp=labels_stamp(config, tasks, newest),
        )


def _corrections(tasks: Sequence[LabelledTask]) -> list[Corrections]:
    finished = [task for task in tasks if task.samples and all(sample.can_judge for sample in task.samples)]
    finished.sort(key=lambda task: task.submitted_at)
    size, spans = math.ceil(len(finished) / _MOST_SPANS) or 1, []
    for start in range(0, len(finished), size):
        members = finished[start : start + size]
        span = Corrections(
            first=start + 1, last=start + len(members), prelabelled=0, objects=0, corrections=0
        )
        for task in members:
            instances = [instance for sample in task.samples for instance in sample.instances]
            approved = sum(instance.provenance is Provenance.APPROVED for instance in instances)
            span.prelabelled += task.offered > 0
            span.objects += len(instances)
            span.corrections += max(task.offered, len(instances)) - approved
        spans.append(span)
    return spans
