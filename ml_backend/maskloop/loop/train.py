"""One round: train without some images, compare on them with the serving model, then learn them too."""

import copy
import hashlib
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import safetensors.torch
import torch

from maskloop.embeddings import Encoders
from maskloop.loop import sampling
from maskloop.loop.completion import completed, guarded_threshold
from maskloop.loop.config import ModelConfig
from maskloop.loop.evaluate import evaluate
from maskloop.loop.loop_model import LoopModel, detector_to_bytes
from maskloop.loop.registry import Registry
from maskloop.loop.round import MODEL_FOLDER, TRIAL_FILE, TRIAL_WEIGHTS_FILE, Effort, Round, Trial
from maskloop_core.dataset import Dataset
from maskloop_core.errors import MaskloopError
from maskloop_core.metrics.threshold import SHOW_NOTHING, Scores
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling import Tiling
from maskloop_models.detectors.catalog import DEFAULT, build_detector
from maskloop_models.detectors.interface import Detector, TileSample, labels_in
from maskloop_models.sam2 import Decoder

DEFAULT_THRESHOLD = 0.4


class _Budget(NamedTuple):
    schedule: float  # the share of the detector's full schedule
    tiles: int
    variants: int


_BUDGETS = {Effort.QUICK: _Budget(0.24, 96, 0), Effort.THOROUGH: _Budget(1.0, 192, 64)}
_TRIAL_SHARE = 0.65  # of the schedule; the rest goes to the refit
_TILES_FOR_FULL_SCHEDULE = 50  # from scratch, a quick schedule leaves a detector unsure of that many
_CONTINUING_SHARE = 0.85  # of the schedule, for a detector that has been trained before
_TILES_PER_SCHEDULE = 30  # with more, a thorough round grows in step
_VAL_TILES = 48
_AWAITS_CLASSES = "It shows nothing until each class has an example, or more is labelled completely."
_ONE_SCENE = " All images show one scene, so this flatters it."


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A model, with its detector as it was before it learned the validation images."""

    model: LoopModel
    trial: Detector
    seen: frozenset[str]  # the images that `trial` learned from


class _Outcome(NamedTuple):
    winner: _Candidate | None  # None if the serving model stays
    reason: str
    scores: Scores | None = None


def train_round(
    registry: Registry,
    labelled: Dataset,
    encoders: Encoders,
    *,
    detector: str = DEFAULT,
    effort: Effort = Effort.QUICK,
    seed: int = 0,
    progress: Progress = silent,
) -> Round:
    """Train a model and publish it. It serves only if it is no worse than the one that does."""
    with registry.training_lock():
        started_s, number = time.process_time(), registry.next_number()
        tiling, decoder = sampling.choose_tiling(labelled), registry.decoders.best(encoders.sam2)
        rival, seen = _serving_candidate(registry, encoders, detector), registry.seen()
        split = sampling.split(labelled, seen, progress)

        torch.manual_seed(seed := seed * 100_003 + number)
        untrained = build_detector(detector, encoders.sam2.device)
        unvalidated = guarded_threshold(labelled, effort) or DEFAULT_THRESHOLD
        trainer = _RoundTrainer(
            labelled.classes,
            encoders,
            detector,
            untrained,
            decoder,
            tiling,
            unvalidated,
            effort,
            seed,
            progress,
        )
        train, val = trainer.sample(split, seen)
        winner, reason, scores = trainer.compete(train, val, rival)
        record = Round(
            number=number,
            promoted=winner is not None,
            reason=reason + (_ONE_SCENE if scores and split.flatters else ""),
            score=scores.f1 if scores else None,
            threshold=scores.threshold if scores else unvalidated,
            images=len(labelled.samples),
            held_out=len({sample.name for sample in val}),
            classes=winner.model.detector.labels if winner else labels_in(train),
            close_ups=tiling.close_ups,
            detector=detector,
            encoder=encoders.sam2.encoder.key,
            effort=effort,
            cpu_s=round(time.process_time() - started_s, 1),
            finished=datetime.now(UTC),
        )
        with registry.publishing(record) as folder:
            if winner:
                winner.model.save(folder / MODEL_FOLDER)
                Trial(classes=winner.trial.labels, seen=winner.seen).save(folder / TRIAL_FILE)
                (folder / TRIAL_WEIGHTS_FILE).write_bytes(detector_to_bytes(winner.trial))
        return record


def _serving_candidate(registry: Registry, encoders: Encoders, detector: str) -> _Candidate | None:
    """Return None if no model serves, or if the one that does cannot be compared."""
    serving = registry.serving(encoders)
    if serving is None or serving[0].detector != detector:
        return None
    record, model = serving
    try:
        tensors = safetensors.torch.load_file(registry.round_folder(record.number) / TRIAL_WEIGHTS_FILE)
    except (FileNotFoundError, safetensors.SafetensorError):
        return None
    if (trial := registry.trial(record)) is None:
        return None
    restored = build_detector(detector, encoders.sam2.device, model.yolo_file)
    restored.restore(tensors, trial.classes)
    return _Candidate(model, restored, trial.seen)


def _schedule(effort: Effort, tiles: int, with_variants: int, *, continues: bool) -> float:
    """Return how many of the detector's full schedules a round takes."""
    share = _BUDGETS[effort].schedule
    if effort is Effort.THOROUGH:
        share *= max(1, tiles / _TILES_PER_SCHEDULE)
    if continues:
        return _CONTINUING_SHARE * share
    return max(share, min(1, with_variants / _TILES_FOR_FULL_SCHEDULE))


def _edits_left(scores: Scores) -> str:
    return f"It leaves {scores.edits} edits for {scores.true} held-out objects"


@dataclass(frozen=True, slots=True)
class _RoundTrainer:
    """What stays the same throughout a round."""

    classes: tuple[str, ...]
    encoders: Encoders
    detector: str
    untrained: Detector
    decoder: Decoder
    tiling: Tiling
    unvalidated_threshold: float
    effort: Effort
    seed: int
    progress: Progress

    def sample(
        self, split: sampling.TrainVal, seen: frozenset[str]
    ) -> tuple[list[TileSample], list[TileSample]]:
        """Return the tiles to train on, and those to validate on."""
        ordered = sampling.by_priority(split.train, seen, random.Random(self.seed))
        val = self._encoded(sampling.tiles_of(split.val, self.tiling, _VAL_TILES))
        train = self._encoded(sampling.tiles_of(ordered, self.tiling, _BUDGETS[self.effort].tiles))
        if not any(sample.instances for sample in train + val):
            raise MaskloopError("No readable labelled image has an object on it; label at least one.")
        if not any(sample.instances for sample in train):
            train, val = train + val, []
        return completed(train, self.encoders, self.decoder, self.progress), val

    def compete(self, train: list[TileSample], val: list[TileSample], rival: _Candidate | None) -> _Outcome:
        val_names, tile_count = {sample.name for sample in val}, len(train + val)
        if rival and not rival.seen.isdisjoint(val_names):
            rival = None  # weights that have met the validation images would flatter both sides
        everything = train + val + self._variants(train + val)
        train = [sample for sample in everything if sample.name not in val_names]
        start, seen = (rival.trial, rival.seen) if rival else (self.untrained, frozenset())
        schedule = _schedule(self.effort, tile_count, len(everything), continues=rival is not None)

        is_current = rival is not None and self._has_current_parts(rival.model)
        with ThreadPoolExecutor(1) as beside:  # training leaves cores free
            if rival and val:
                threshold = rival.model.threshold if is_current else None
                rivals_scores = beside.submit(self._scores, rival.trial, val, silent, threshold)
            trial = self._fitted(start, train, schedule * (_TRIAL_SHARE if val else 1))
        seen |= {sample.name for sample in train}
        if not val:
            winner = _Candidate(self._model(trial, self.unvalidated_threshold), trial, seen)
            if self.unvalidated_threshold == SHOW_NOTHING:
                return _Outcome(winner, _AWAITS_CLASSES)
            return _Outcome(winner, "Too few images are labelled to test it on, so the newest model is used.")

        refit = partial(self._fitted, trial, everything, schedule * (1 - _TRIAL_SHARE))
        if rival is None:
            with ThreadPoolExecutor(1) as beside:  # it cannot lose, so the refit need not wait
                trials_scores, final = beside.submit(self._scores, trial, val, silent), refit()
            scores = trials_scores.result()
            winner = _Candidate(self._model(final, scores.threshold), trial, seen)
            return _Outcome(winner, f"{_edits_left(scores)}, and no other model can be compared.", scores)

        scores = self._scores(trial, val, self.progress)
        if not set(rival.model.detector.labels) <= set(labels_in(everything)):
            reason = f"{_edits_left(scores)}, and the model before uses a class that is gone."
        else:
            before = rivals_scores.result()
            reason = f"{_edits_left(scores)}, against {before.edits} before."
            if scores.edits > before.edits:
                if is_current:
                    return _Outcome(None, reason, scores)
                renewed = replace(rival, model=self._model(rival.model.detector, before.threshold))
                return _Outcome(renewed, f"{reason} The detector before stays, with the newer SAM2.", before)
        return _Outcome(_Candidate(self._model(refit(), scores.threshold), trial, seen), reason, scores)

    def _has_current_parts(self, model: LoopModel) -> bool:
        """Another encoder or a newly tuned decoder calls for a new threshold."""
        config = model.config
        return (config.encoders, config.decoder) == (
            self.encoders.records(model.detector.needs),
            self.decoder.digest,
        )

    def _model(self, detector: Detector, threshold: float) -> LoopModel:
        config = ModelConfig(
            classes=tuple(dict.fromkeys([*self.classes, *detector.labels])),
            sam2=self.encoders.sam2.name,
            encoders=self.encoders.records(detector.needs),
            detector=self.detector,
            detector_classes=detector.labels,
            detector_sha256=hashlib.sha256(detector_to_bytes(detector)).hexdigest(),
            decoder=self.decoder.digest,
            tiling=self.tiling,
            threshold=threshold,
        )
        return LoopModel(config, self.encoders, detector, self.decoder)

    def _variants(self, samples: Sequence[TileSample]) -> list[TileSample]:
        if "pixels" in self.untrained.needs:
            return []  # it varies them itself
        reviewed = sorted((sample for sample in samples if sample.reviewed), key=lambda sample: sample.name)
        return self._encoded(sampling.variants_of(reviewed, _BUDGETS[self.effort].variants))

    def _encoded(self, samples: Sequence[TileSample]) -> list[TileSample]:
        # SAM2's smallest level stands for all three, and finds the images that cannot be read.
        return sampling.encoded(samples, self.encoders, ("coarse", *self.untrained.needs), self.progress)

    def _fitted(self, start: Detector, samples: Sequence[TileSample], share: float) -> Detector:
        detector = copy.deepcopy(start)
        torch.manual_seed(self.seed)
        detector.fit(
            samples, partial(self.encoders.features, needs=detector.needs), share, self.seed, self.progress
        )
        return detector

    def _scores(
        self,
        detector: Detector,
        val: Sequence[TileSample],
        progress: Progress,
        threshold: float | None = None,
    ) -> Scores:
        """Without a threshold, search for one."""
        matches = evaluate(self.encoders, detector, self.decoder, val, progress)
        return matches.worth_showing(DEFAULT_THRESHOLD) if threshold is None else matches.at(threshold)
