"""One round: train without some images, let them judge it against the serving round, then learn them too."""

import copy
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from maskloop.loop import curriculum, gate
from maskloop.loop.checkpoints import Checkpoint
from maskloop.loop.curriculum import Page
from maskloop.loop.history import Effort
from maskloop.loop.outlining import outline
from maskloop.loop.scenes import COARSE, Encoders
from maskloop_core.dataset import Dataset
from maskloop_core.errors import MaskloopError
from maskloop_core.metrics.matching import Comparison
from maskloop_core.progress import Progress
from maskloop_core.tiling import Tiling
from maskloop_models.detectors.catalog import DEFAULT, build_detector
from maskloop_models.detectors.interface import Detector, Lesson, labels_in
from maskloop_models.sam2.records import INPUT_PX


class _Plan(NamedTuple):
    schedule: float  # the share of the detector's full schedule
    pages: int
    variants: int


_PLANS = {Effort.QUICK: _Plan(0.35, 96, 0), Effort.THOROUGH: _Plan(1.0, 192, 64)}
_TRIAL_SHARE = 0.65  # of the schedule; the rest goes to the refit
_PAGES_FOR_FULL_SCHEDULE = 50  # from scratch, a quick schedule leaves a detector unsure of that many
_JUDGING_PAGES = 48


@dataclass(frozen=True, slots=True)
class Outcome:
    checkpoint: Checkpoint
    promoted: bool
    reason: str
    verdict: gate.Verdict | None = None
    held_out: int = 0


@dataclass(frozen=True, slots=True)
class Trainer:
    encoders: Encoders
    detector: str
    effort: Effort
    seed: int
    progress: Progress

    def run(self, labelled: Dataset, serving: Checkpoint | None) -> Outcome:
        tiling, seen = self._tiling(labelled), serving.seen if serving else frozenset()
        study, exam = self._divided(labelled, tiling, seen)
        judges = {page.sample.name for page in exam}
        everything = study + exam + self._variants(study + exam)
        study = [page for page in everything if page.sample.name not in judges]

        schedule = _PLANS[self.effort].schedule
        if serving and seen.isdisjoint(judges):
            start = serving.trial
        else:  # the weights of a detector that has met the judges would flatter this round
            torch.manual_seed(self.seed)
            start, seen = build_detector(self.detector), frozenset()
            schedule = max(schedule, min(1, len(everything) / _PAGES_FOR_FULL_SCHEDULE))
        trial = self._fitted(start, study, schedule * (_TRIAL_SHARE if exam else 1))
        seen |= {page.sample.name for page in study}
        if not exam:
            checkpoint = Checkpoint(trial, trial, seen, tiling, gate.DEFAULT_THRESHOLD)
            return Outcome(
                checkpoint, True, "No image can be spared to judge by, so the newest round serves."
            )

        verdict = gate.judge(self._answers(trial, exam))
        promoted, reason = self._compared(verdict, exam, labels_in(_lessons(everything)), serving)
        final = self._fitted(trial, everything, schedule * (1 - _TRIAL_SHARE)) if promoted else trial
        checkpoint = Checkpoint(final, trial, seen, tiling, verdict.threshold)
        return Outcome(checkpoint, promoted, reason, verdict, len(judges))

    def _divided(
        self, labelled: Dataset, tiling: Tiling, seen: frozenset[str]
    ) -> tuple[list[Page], list[Page]]:
        """Return the pages to learn from, and those to judge by."""
        samples = [sample for sample in labelled.samples if sample.instances or not sample.partial]
        held = curriculum.hold_out([sample for sample in samples if curriculum.can_judge(sample)], seen)
        held_names = {sample.name for sample in held}
        others = [sample for sample in samples if sample.name not in held_names]
        ordered = curriculum.by_priority(others, seen, random.Random(self.seed))
        exam = self._encoded(curriculum.pages_of(held, tiling, self.encoders, _JUDGING_PAGES))
        study = self._encoded(curriculum.pages_of(ordered, tiling, self.encoders, _PLANS[self.effort].pages))
        if not any(page.instances for page in study + exam):
            raise MaskloopError("No readable labelled image has an object on it; label at least one.")
        return (study, exam) if any(page.instances for page in study) else (study + exam, [])

    def _compared(
        self, verdict: gate.Verdict, exam: Sequence[Page], labels: Sequence[str], serving: Checkpoint | None
    ) -> tuple[bool, str]:
        result = f"It leaves {verdict.edits} edits for {verdict.true} held-out objects"
        if serving is None:
            return True, f"{result}, and no other round can serve."
        if not set(serving.final.labels) <= set(labels):
            return True, f"{result}, and the round before uses a class that is gone."
        before = gate.judge(self._answers(serving.trial, exam), serving.threshold)
        return verdict.edits <= before.edits, f"{result}, against {before.edits} before."

    def _tiling(self, labelled: Dataset) -> Tiling:
        """Follow people's labels, since a scale taken from the model's own would drift."""
        reviewed = tuple(
            sample for sample in labelled.samples if sample.instances and curriculum.is_reviewed(sample)
        )
        return Tiling.choose(replace(labelled, samples=reviewed or labelled.samples), INPUT_PX)

    def _variants(self, pages: Sequence[Page]) -> list[Page]:
        if self.detector != DEFAULT:
            return []  # a YOLO varies the pixels itself
        reviewed = [page for page in pages if curriculum.is_reviewed(page.sample)]
        reviewed.sort(key=lambda page: page.sample.name)
        return self._encoded(curriculum.variants_of(reviewed, _PLANS[self.effort].variants))

    def _encoded(self, pages: Sequence[Page]) -> list[Page]:
        self.encoders.store.mark_labelled(
            page.scene.view for page in pages if curriculum.is_reviewed(page.sample)
        )
        unreadable = self.encoders.prepare((page.scene for page in pages), self.progress, COARSE)
        return [page for page in pages if page.sample.path not in unreadable]

    def _fitted(self, start: Detector, pages: Sequence[Page], share: float) -> Detector:
        detector = copy.deepcopy(start)
        torch.manual_seed(self.seed)
        detector.fit(_lessons(pages), share, self.seed, self.progress)
        return detector

    def _answers(self, detector: Detector, exam: Sequence[Page]) -> Iterator[Comparison]:
        for done, page in enumerate(exam):
            self.progress("Judging the detector", done, len(exam))
            yield page.instances, outline(detector, self.encoders.sam.decoder, page.scene)


def _lessons(pages: Sequence[Page]) -> list[Lesson]:
    return [Lesson(page.scene, page.instances, page.sample.partial) for page in pages]
