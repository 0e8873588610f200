"""The annotation paper's iteration (its section 4.2), on a folder of images.

People's masks train the detector. Its confident boxes prompt SAM2 on unlabelled images, and those masks'
minimum bounding boxes train it again, until the boxes stop moving. Every step is read back from disk if an
earlier run finished it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from maskloop.embeddings import Encoders
from maskloop.loop.decoder_tuning import tune
from maskloop.loop.loop_model import LoopModel
from maskloop.loop.prediction_cache import PredictionCache
from maskloop.loop.registry import Registry
from maskloop.loop.round import Effort, Round
from maskloop.loop.train import train_round
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.metrics.matching import box_movement
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_models.detectors.catalog import DEFAULT

_POOL = 128  # unlabelled images that the detector learns from

# Called after each round with the mean 1 - IoU by which it moved the boxes, or None if that is unknown.
OnRound = Callable[[Round, float | None], None]


@dataclass(frozen=True, slots=True)
class SelfTraining:
    registry: Registry
    predictions: PredictionCache
    encoders: Encoders
    detector: str = DEFAULT
    seed: int = 0
    progress: Progress = silent

    def fit(
        self,
        labelled: Dataset,
        unlabelled: Sequence[Path] = (),
        rounds: int = 0,
        epsilon: float = 0,
        on_round: OnRound | None = None,
    ) -> LoopModel:
        """Train on `labelled`, and then for at most `rounds` more on the model's own labels as well."""
        pool = unlabelled[:: math.ceil(len(unlabelled) / _POOL)] if unlabelled and rounds else ()
        if not self.registry.serving_model(self.encoders):
            if not self.registry.decoders.last_tuning():
                tune(
                    self.registry,
                    labelled,
                    self.encoders,
                    detector=self.detector,
                    seed=self.seed,
                    progress=self.progress,
                )
            self._train(labelled)
        while True:
            if (model := self.registry.serving_model(self.encoders)) is None:
                raise MaskloopError(
                    f"The rounds in {self.registry.folder} vanished while in use; run this again."
                )
            *earlier, last = self.registry.rounds(newest=2)
            found = self._label(model, pool, labelled) if last.promoted else []
            moved = self._movement(earlier[0], found, labelled) if earlier and found else None
            if on_round:
                on_round(last, moved)
            with_objects = [sample for sample in found if sample.instances]
            if last.number > rounds or not with_objects or (moved is not None and moved < epsilon):
                return model
            self._train(replace(labelled, samples=(*labelled.samples, *with_objects)))

    def _train(self, dataset: Dataset) -> None:
        train_round(
            self.registry,
            dataset,
            self.encoders,
            detector=self.detector,
            effort=Effort.THOROUGH,
            seed=self.seed,
            progress=self.progress,
        )

    def _label(self, model: LoopModel, pool: Sequence[Path], labelled: Dataset) -> list[Sample]:
        # The prefix keeps an unlabelled image from passing for its labelled namesake.
        images = {f"unlabelled/{index}": path for index, path in enumerate(pool)}
        return [
            each.sample
            for each in self.predictions.label(model, images, Notes(), self.progress, labelled.bands)
        ]

    def _movement(self, earlier: Round, found: Sequence[Sample], labelled: Dataset) -> float | None:
        model = LoopModel.load(self.registry.model_folder(earlier), self.encoders)
        before = self._label(model, [sample.path for sample in found], labelled)
        moves = [
            move
            for old, new in zip(before, found, strict=True)
            for move in box_movement(old.instances, new.instances)
        ]
        return fmean(moves) if moves else None
