"""Training a model from a few labelled images."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from maskloop.loop.model import Model
from maskloop_core.dataset import Dataset
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.images import content_digest
from maskloop_core.notes import collected_or_logged
from maskloop_core.progress import Progress, silent

if TYPE_CHECKING:
    from maskloop.loop.self_training import OnRound


def fit(
    labelled: Dataset,
    *,
    unlabelled: Sequence[str | Path] = (),
    rounds: int = 0,
    epsilon: float = 0.05,
    detector: str | None = None,
    device: str | None = None,
    seed: int = 0,
    workspace: str | Path | None = None,
    progress: Progress = silent,
    on_round: OnRound | None = None,
) -> Model:
    """Train a detector whose boxes prompt SAM2, and choose its scale and threshold.

    With `rounds`, it goes on to learn from its own labels of the `unlabelled` images, until a round moves
    their boxes by less than `epsilon`. With a `workspace`, a call that is repeated resumes.
    """
    if not isinstance(labelled, Dataset):
        raise MaskloopError(f"`fit` takes what `maskloop.read` returns, not a {type(labelled).__name__}.")
    from filelock import FileLock, Timeout

    from maskloop.api.encoders import load_encoders
    from maskloop.inference.box_to_mask import outline_examples
    from maskloop.loop.prediction_cache import PredictionCache
    from maskloop.loop.registry import Registry
    from maskloop.loop.self_training import SelfTraining
    from maskloop.settings import load_settings
    from maskloop.workspace import Workspace
    from maskloop_models.detectors.catalog import check_detector

    settings, paths = load_settings(detector=detector, device=device), [Path(each) for each in unlabelled]
    check_detector(settings.detector)
    kept = None if workspace is None else Workspace(Path(workspace))
    encoders = load_encoders(settings, kept, progress)
    with collected_or_logged(None) as notes:
        labelled = outline_examples(encoders, labelled, notes, progress)

    with ExitStack() as stack:
        home = kept or Workspace(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="maskloop-"))))
        options = f"{rounds} {epsilon} {seed} {settings.detector} {encoders.sam2.encoder.key}"
        folder = home.cache / "fits" / _fingerprint(labelled, paths if rounds else [], options)
        try:
            stack.enter_context(FileLock(folder / "fit.lock", blocking=False))
        except Timeout:
            raise MaskloopError("The same model is being trained in another process; wait for it.") from None
        predictions = PredictionCache(home.predictions)
        training = SelfTraining(Registry(folder), predictions, encoders, settings.detector, seed, progress)
        return training.fit(labelled, paths, rounds, epsilon, on_round)


def _fingerprint(labelled: Dataset, unlabelled: Sequence[Path], options: str) -> str:
    digest = hashlib.sha256(f"{options} {labelled.classes} {labelled.bands}".encode())
    for path in (*unlabelled, *(sample.path for sample in labelled.samples)):
        with suppress(UnreadableImageError):  # training names it
            digest.update(content_digest(path).encode())
    for sample in labelled.samples:
        digest.update(f"{sample.name} {sample.group} {sample.partial} {sample.instances}".encode())
        for mask in filter(None, (sample.labelled_area, *(instance.mask for instance in sample.instances))):
            digest.update(repr(mask).encode() + mask.crop().tobytes())
    return digest.hexdigest()[:16]
