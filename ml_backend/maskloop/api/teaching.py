"""The loop as a segmenter's teacher: it learns from people's labels, and labels the other images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from maskloop.api.fitting import fit
from maskloop.inference.labelling import unfinished_images
from maskloop.loop.model import Model
from maskloop.loop.prediction_cache import PredictionCache
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.images.video import is_video
from maskloop_core.metrics.threshold import Matches, Scores
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent

FEWEST_TO_COMPARE = 30  # true objects


@dataclass(frozen=True, slots=True)
class TrainingData:
    labelled: Dataset
    unlabelled: dict[str, Path]
    workspace: Workspace | None  # whose cached features spare the teacher some work

    @classmethod
    def of(
        cls, labelled: Dataset, images: Mapping[str, Path], workspace: Workspace | None, notes: Notes
    ) -> Self:
        """Of `images`, those that people have not finished are left to the teacher."""
        unfinished, to_label = set(unfinished_images(images, labelled)), {}
        for name, path in images.items():
            if is_video(path):
                notes.left_out("video", name)
            elif path in unfinished:
                to_label[name] = path
        return cls(labelled, to_label, workspace)


@dataclass(frozen=True, slots=True)
class Teaching:
    dataset: Dataset  # people's labels, and then the teacher's
    held_out: tuple[Sample, ...]  # people's, which neither model trains on; empty if they are too few
    teacher: Scores | None

    def compared_with(self, student: Model, progress: Progress = silent) -> list[str]:
        if self.teacher is None:
            return [
                "There are too few labels to tell how the student compares with its teacher: that takes "
                f"{FEWEST_TO_COMPARE} objects in held-out images. Some are held out once 20 are labelled; "
                "or give a test split."
            ]
        ours, theirs = score(student, self.held_out, progress), self.teacher
        lines = [f"On {len(self.held_out)} images with {ours.true} objects, which neither model trained on:"]
        for name, scores in (("Student", ours), ("Teacher", theirs)):
            missed, false = scores.true - scores.right, scores.shown - scores.right
            lines.append(f"  {name}: F1 {scores.f1:.2f}, {missed} missed and {false} false")
        if self.held_out[0].split is Split.VAL:
            lines.append("The student's threshold was chosen on those images, which flatters it a little.")
        return lines


def teach(
    labelled: Dataset,
    unlabelled: Mapping[str, Path],
    workspace: Workspace,
    *,
    device: str | None = None,
    seed: int = 0,
    notes: Notes,
    progress: Progress = silent,
) -> Teaching:
    """Learn from the train split of `labelled`. A call that is repeated with its workspace resumes."""
    by_split = {split: tuple(s for s in labelled.samples if s.split is split) for split in Split}
    examples = replace(labelled, samples=tuple(replace(s, split=None) for s in by_split[Split.TRAIN]))
    teacher = fit(
        examples,
        unlabelled=list(unlabelled.values()),
        device=device,
        seed=seed,
        workspace=workspace.root,
        progress=progress,
    )
    # With no split, an image that nearly repeats a held-out one is later left out of the training.
    images = {f"unlabelled/{name}": path for name, path in unlabelled.items()}
    bands = max((sample.bands for sample in labelled.samples), default=())
    found = PredictionCache(workspace.predictions).label(teacher, images, notes, progress, bands)
    dataset = replace(labelled, samples=(*labelled.samples, *(each.sample for each in found)))
    for held_out in (by_split[Split.TEST], by_split[Split.VAL]):
        if sum(len(sample.instances) for sample in held_out) >= FEWEST_TO_COMPARE:
            return Teaching(dataset, held_out, score(teacher, held_out, progress))
    return Teaching(dataset, (), None)


def score(model: Model, samples: Sequence[Sample], progress: Progress = silent) -> Scores:
    """Count the objects that a model shows at its own threshold."""
    images = []
    for done, sample in enumerate(samples):
        progress("Scoring", done, len(samples))
        images.append((sample.instances, model.predict(sample.path, bands=sample.bands)))
    return Matches.of(images).at(model.threshold)
