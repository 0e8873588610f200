"""A random sample of a project's tasks for people to check, and the totals that follow from their checks.

The model's figures are frozen before the draw, so later rounds may learn from the checks without harm.
"""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from maskloop.records import Record
from maskloop.studio.labels import LabelledTask
from maskloop.workspace import ProjectFolder
from maskloop_core.notes import Notes
from maskloop_core.reports.estimates import LEAST_CHECKS, Estimate, checks_to_halve, estimate_class
from maskloop_core.reports.tables import write_table
from maskloop_core.reports.tallies import Tally

Tallies = dict[int, list[Tally]]  # by task, one for each of its images; none if they cannot be read


class ClassEstimate(BaseModel):
    label: str
    count: Estimate | None  # None if the checks are too few to say
    area: Estimate | None


class SurveyReport(BaseModel):
    checks: int  # those that count as the sample
    population: int  # the tasks that it was drawn from
    to_check: list[int]  # tasks, in the order in which they count
    to_finish: list[int]  # tasks that were begun before the draw, and are not completely labelled
    is_outdated: bool  # tasks or classes have been added since the draw
    area_unit: str
    classes: list[ClassEstimate]

    @property
    def more_to_halve(self) -> int:
        return checks_to_halve(self.checks, self.population)

    @property
    def has_answer(self) -> bool:
        return not (self.is_outdated or self.to_finish) and self.checks >= min(LEAST_CHECKS, self.population)

    def verdict(self) -> str:
        """Say what the totals rest on, or else what must be done first."""
        if self.is_outdated:
            return "Images or classes have been added since the images to check were drawn. Draw new ones."
        if self.to_finish:
            return (
                "The totals are not known while images that were begun before the draw are only partly "
                f"labelled: {len(self.to_finish):,} to finish."
            )
        if not self.has_answer:
            needed = min(LEAST_CHECKS, self.population)
            return f"The totals are not known yet: {self.checks} of the {needed} checks needed are done."
        if self.checks == self.population:
            return "Every image has been checked, so these totals have no sampling error."
        return (
            f"These totals are corrected by {self.checks:,} random checks of {self.population:,} images, "
            f"with 95% intervals. About {self.more_to_halve:,} more checks would halve the intervals."
        )

    def sentences(self) -> list[str]:
        classes = self.classes if self.has_answer else ()
        totals = (
            f"{each.label}: {span(each.count)}; area {span(each.area, self.area_unit)}." for each in classes
        )
        return [self.verdict(), *totals]

    def write(self, folder: Path) -> None:
        columns = ("class", "count", "count_low", "count_high", "area", "area_low", "area_high", "area_unit")
        rows = (
            (
                each.label,
                *_cells(each.count),
                *_cells(each.area),
                self.area_unit,
                self.checks,
                self.population,
            )
            for each in self.classes
        )
        write_table(folder / "estimate.csv", (*columns, "checked", "of"), rows)


class ProjectTallies(Record):
    by_task: Tallies


class Survey(Record):
    classes: tuple[str, ...]
    tallies: Tallies
    order: list[int]  # the tasks that nobody had labelled, shuffled
    asked: int  # how many of them people are to check

    @classmethod
    def path(cls, project: ProjectFolder) -> Path:
        return project.path / "survey.json"

    @classmethod
    def read(cls, project: ProjectFolder, notes: Notes) -> Self | None:
        survey = cls.load_if_sound(path := cls.path(project))
        if survey is None and path.exists():
            notes.left_out(
                "the corrected totals",
                f"{path} is damaged or from a newer maskloop; restore it, or press Draw images to check",
            )
        return survey

    @classmethod
    def draw(cls, classes: tuple[str, ...], tallies: Tallies, labelled: Collection[int]) -> Self:
        """Tasks that people chose to label, and so that the model learned from, are counted but not drawn."""
        order = [id for id, images in tallies.items() if images and id not in labelled]
        random.SystemRandom().shuffle(order)
        return cls(classes=classes, tallies=tallies, order=order, asked=LEAST_CHECKS)

    def report(
        self, classes: Sequence[str], tasks: Sequence[LabelledTask], existing: Collection[int]
    ) -> SurveyReport:
        """`tasks` are those that are labelled now, and `existing` the ids of all."""
        finished = {
            task.id: task
            for task in tasks
            if len(task.samples) == len(self.tallies.get(task.id, ())) > 0
            and all(sample.can_judge for sample in task.samples)
        }
        order = [id for id in self.order if id in existing]
        begun = sorted(id for id in self.tallies.keys() - self.order if id in existing and self.tallies[id])
        # Only an unbroken run counts, or people could pass over the hard ones.
        asked = order[: self.asked]
        checks = next((place for place, id in enumerate(asked) if id not in finished), len(asked))
        to_finish = [id for id in begun if id not in finished]
        in_m2 = all(tally.pixel_m2 for id in (*order, *begun) for tally in self.tallies[id])

        def figures(ids: Sequence[int], by: Mapping[int, LabelledTask] | None = None) -> np.ndarray:
            """Return (tasks, classes, 2): the model's counts and areas, or else people's."""
            totals = np.zeros((len(ids), len(self.classes), 2))
            for place, id in enumerate(ids):
                for index, tally in enumerate(self.tallies[id]):
                    labels = by[id].samples[index].instances if by else None
                    totals[place] += tally.figures(self.classes, labels, in_m2=in_m2)
            return totals

        is_outdated = not (self.tallies.keys() >= set(existing) and set(classes) == set(self.classes))
        estimates = [ClassEstimate(label=label, count=None, area=None) for label in self.classes]
        if not (to_finish or is_outdated):
            found, checked = figures(order), figures(asked[:checks], finished)
            known = figures(begun, finished).sum(axis=0)
            for index, each in enumerate(estimates):
                each.count, each.area = estimate_class(found[:, index], checked[:, index], known[index])
        return SurveyReport(
            checks=checks,
            population=len(order),
            to_check=[id for id in asked if id not in finished],
            to_finish=to_finish,
            is_outdated=is_outdated,
            area_unit="m²" if in_m2 else "px",
            classes=estimates,
        )


def amount(value: float) -> str:
    """Write three significant digits or a whole number, whichever is more."""
    return (
        f"{value:,.0f}"
        if value >= 100 or value == 0
        else np.format_float_positional(value, 3, fractional=False, trim="-")
    )


def span(estimate: Estimate | None, unit: str = "") -> str:
    """Without a unit it is a count."""
    if estimate is None:
        return "not known (seen in too few checks)"
    if unit:
        return f"{amount(estimate.total)} {unit} ({amount(estimate.low)} to {amount(estimate.high)})"
    return f"{estimate.total:,.0f} ({math.floor(estimate.low):,} to {math.ceil(estimate.high):,})"


def _cells(estimate: Estimate | None) -> Sequence[float | None]:
    return (estimate.total, estimate.low, estimate.high) if estimate else (None,) * 3
