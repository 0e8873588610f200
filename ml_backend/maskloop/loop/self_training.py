"""The annotation paper's iteration (its section 4.2), on a folder of images.

People's masks train the detector. Its confident boxes prompt SAM2 on unlabelled images, and those masks'
minimum bounding boxes train it again, until the boxes stop moving. Every step is read back from disk if an
earlier run finished it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from maskloop.loop import history
from maskloop.loop.engine import Loop
from maskloop.loop.history import Effort, Round
from maskloop.loop.journal import Findings, Journal
from maskloop.loop.labeller import Labeller
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.metrics.matching import box_movement
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

_POOL = 128  # unlabelled images that the detector learns from
_CHUNK = 16  # images encoded ahead of their masks, which is few enough to stay in any cache

# Called after each round with the mean 1 - IoU by which it moved the boxes, or None if that is unknown.
Report = Callable[[Round, float | None], None]


@dataclass(frozen=True, slots=True)
class SelfTraining:
    loop: Loop
    notes: Notes
    progress: Progress

    def learn(
        self, labelled: Dataset, unlabelled: Mapping[str, Path], rounds: int, epsilon: float, report: Report
    ) -> Labeller:
        """Train on `labelled`, and then for at most `rounds` more on the model's own labels as well."""
        pool = dict(list(unlabelled.items())[:: math.ceil(len(unlabelled) / _POOL)])
        if not self.loop.serving():
            self.loop.train_round(labelled, self.progress, Effort.THOROUGH)
        while True:
            labeller, done = self._serving(), history.read_history(self.loop.folder)
            if not done[-1].promoted or (not rounds and len(done) == 1):
                report(done[-1], None)
                return labeller
            found = self.find(labeller, pool)
            moved = self._movement(labeller.round, found, pool)
            report(done[-1], moved)
            lessons = [sample for sample in as_samples(found, pool) if sample.instances]
            if done[-1].number > rounds or not lessons or (moved is not None and moved < epsilon):
                return labeller
            # The prefix keeps an unlabelled image from passing for its labelled namesake.
            renamed = (replace(sample, name=f"unlabelled/{sample.name}") for sample in lessons)
            enlarged = replace(labelled, samples=(*labelled.samples, *renamed))
            self.loop.train_round(enlarged, self.progress, Effort.THOROUGH)

    def find(self, labeller: Labeller, images: Mapping[str, Path]) -> dict[str, Findings]:
        """Label the images, and make a note of those that cannot be read."""
        found = {name: self._journal.read(labeller.round.number, path) for name, path in images.items()}
        missing = [name for name, findings in found.items() if findings is None]
        for done, name in enumerate(missing):
            self.progress(f"Labelling with round {labeller.round.number}", done, len(missing))
            if done % _CHUNK == 0:
                labeller.prepare(images[ahead] for ahead in missing[done : done + _CHUNK])
            try:
                found[name] = self._journal.write(labeller, images[name])
            except UnreadableImageError as error:
                if str(error) not in self.notes.subjects.get("Left out, unreadable image", ()):
                    self.notes.left_out("unreadable image", error)
        return {name: findings for name, findings in found.items() if findings}

    @property
    def _journal(self) -> Journal:
        return Journal(self.loop.folder / "findings")

    def _serving(self) -> Labeller:
        if labeller := self.loop.serving():
            return labeller
        raise MaskloopError(f"The rounds in {self.loop.folder} vanished while in use; run this again.")

    def _movement(
        self, record: Round, found: Mapping[str, Findings], pool: Mapping[str, Path]
    ) -> float | None:
        moves = [
            move
            for name, after in found.items()
            if (before := self._journal.read(record.number - 1, pool[name]))
            for move in box_movement(before.instances(), after.instances())
        ]
        return fmean(moves) if moves else None


def as_samples(found: Mapping[str, Findings], images: Mapping[str, Path]) -> list[Sample]:
    """Where the model found nothing, nobody has said that there is nothing, so that image is partial."""
    return [
        Sample(name, images[name], findings.size_hw, findings.instances(), partial=not findings.found)
        for name, findings in found.items()
    ]
