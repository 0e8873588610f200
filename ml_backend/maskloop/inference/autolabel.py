"""Labelling a folder from a few labelled images, with no Label Studio."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from maskloop.loop.engine import Loop
from maskloop.loop.history import Round
from maskloop.loop.journal import Findings
from maskloop.loop.self_training import Report, SelfTraining, as_samples
from maskloop.service.context import Resources
from maskloop_core.dataset import Dataset
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.images import content_digest, find_images
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_core.reports.tables import write_table
from maskloop_models.sam2.calibration import WORTHWHILE_IMAGES, calibrate_encoder


@dataclass(frozen=True, slots=True)
class Options:
    rounds: int
    epsilon: float
    seed: int


@dataclass(frozen=True, slots=True)
class Result:
    dataset: Dataset
    round: Round
    findings: Mapping[str, Findings]

    def most_doubtful_first(self) -> list[str]:
        """An image in which nothing was found counts as one doubtful object."""
        return sorted(
            self.findings, key=lambda name: -self.findings[name].doubt - (not self.findings[name].found)
        )

    def write_review_list(self, target: Path) -> None:
        rows = (
            (name, round(self.findings[name].doubt, 1), len(self.findings[name].found))
            for name in self.most_doubtful_first()
        )
        write_table(target, ("image", "doubtful_objects", "objects"), rows)


def unlabelled_images(folder: Path, labelled: Dataset, notes: Notes) -> dict[str, Path]:
    """Name the images that `labelled` does not label. Its own may be copies, so their content decides."""
    known = set()
    for sample in labelled.samples:
        if sample.instances or not sample.partial:
            with suppress(UnreadableImageError):
                known.add(content_digest(sample.path))
    paths, images = find_images(folder), {}
    for path in paths:
        try:
            if content_digest(path) not in known:
                images[path.relative_to(folder).as_posix()] = path
        except UnreadableImageError as error:
            notes.left_out("unreadable image", error)
    if not images:
        cause = "Every readable image in {} is labelled already" if paths else "{} holds no images"
        raise MaskloopError(f"{cause.format(folder)}; give the folder of the images to label.")
    return images


def autolabel(
    resources: Resources,
    images: Mapping[str, Path],
    labelled: Dataset,
    options: Options,
    report: Report,
    notes: Notes,
    progress: Progress,
) -> Result:
    """The same inputs lead to the same folder of rounds, so a run goes on where a killed one stopped."""
    if len(images) >= WORTHWHILE_IMAGES:
        calibrate_encoder(resources.sam(progress), [*images.values()], resources.encoder_folder(), progress)
    sam, detector = resources.sam(progress), resources.settings.detector
    key = _fingerprint(images, labelled, f"{options} {detector} {sam.encoder.key}")
    folder = resources.workspace.cache / "autolabel" / key
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / "run.lock", blocking=False):
            loop = Loop(folder, sam, resources.store, detector=detector, seed=options.seed)
            training = SelfTraining(loop, notes, progress)
            labeller = training.learn(labelled, images, options.rounds, options.epsilon, report)
            findings = training.find(labeller, images)
    except Timeout:
        raise MaskloopError("The same autolabel run is under way in another process; wait for it.") from None
    if not findings:
        raise MaskloopError(f"None of the images to label can be read. {' '.join(notes.sentences())}")
    return Result(Dataset(labelled.classes, tuple(as_samples(findings, images))), labeller.round, findings)


def _fingerprint(images: Mapping[str, Path], labelled: Dataset, settings: str) -> str:
    digest = hashlib.sha256(f"{settings} {[content_digest(path) for path in images.values()]}".encode())
    for sample in labelled.samples:
        digest.update(
            f"{sample.name} {content_digest(sample.path)} {sample.partial} {sample.instances}".encode()
        )
        for instance in sample.instances:
            digest.update(instance.mask.crop().tobytes())
    return digest.hexdigest()[:16]
