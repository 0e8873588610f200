"""Tuning SAM2's decoder on the project's masks, behind the same kind of gate as the detector."""

import random
import shutil
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from maskloop.embeddings.encoders import FOR_DECODING, Encoders
from maskloop.loop import sampling
from maskloop.loop.decoders import Tuning
from maskloop.loop.registry import Registry
from maskloop_core.dataset import Dataset, Provenance, Sample
from maskloop_core.progress import Progress, silent
from maskloop_models.detectors.interface import TileSample
from maskloop_models.sam2 import Example
from maskloop_models.sam2.clicker import ClickScores, evaluate_decoder

# A tile's features take 8 MB.
_TRAIN_TILES = 32
_VAL_TILES = 16
_MIN_VAL_OBJECTS = 5


def tune(
    registry: Registry, labelled: Dataset, encoders: Encoders, *, seed: int = 0, progress: Progress = silent
) -> Tuning | None:
    """Return None, having done nothing, if the validation images have too few masks that a person drew.

    They are the detector's too, so that a tuned decoder never flatters the model that it becomes part of.
    """
    from maskloop_models.sam2.tuning import tune_decoder  # brings in transformers, which takes seconds

    with registry.training_lock():
        started_s, sam2, decoders = time.process_time(), encoders.sam2, registry.decoders
        last, best, seen = decoders.last_tuning(), decoders.best(sam2), registry.seen()
        split, tiling = sampling.split(labelled, seen, progress), sampling.choose_tiling(labelled)
        drawn = _with_masks(split.val, {Provenance.DRAWN})
        if sum(len(sample.instances) for sample in drawn) < _MIN_VAL_OBJECTS:
            return None
        reviewed = _with_masks(split.train, {Provenance.DRAWN, Provenance.APPROVED})
        ordered = sampling.by_priority(reviewed, seen, random.Random(seed))
        train = sampling.encoded(
            sampling.tiles_of(ordered, tiling, _TRAIN_TILES), encoders, FOR_DECODING, progress
        )
        val = sampling.encoded(sampling.tiles_of(drawn, tiling, _VAL_TILES), encoders, FOR_DECODING, progress)
        if not (train and val):
            return None

        number = last.number + 1 if last else 1
        weights = decoders.weights_folder(number)
        shutil.rmtree(
            weights, ignore_errors=True
        )  # left by an attempt that was killed while it was evaluated
        tune_decoder(sam2, _examples(train, encoders), weights, seed=seed, progress=progress)

        def scores_of(folder: Path | None) -> ClickScores:
            # On a copy: until a graph is freed, OpenVINO keeps 200 MB of kernels for its shapes of prompt.
            progress("Evaluating the decoder", 0, 0)
            return evaluate_decoder(sam2.load_decoder(folder), _examples(val, encoders))

        after, before = scores_of(weights), scores_of(best.folder)
        promoted = after.no_worse_than(before)
        serving, seen = (last.serving, last.seen) if last and best.folder else (None, frozenset())
        tuning = Tuning(
            number=number,
            promoted=promoted,
            reason=(
                f"A held-out object takes {after.clicks:.2f} clicks, against {before.clicks:.2f} before; "
                f"a box gives an IoU of {after.box_iou:.3f}, against {before.box_iou:.3f}."
            ),
            clicks=after.clicks,
            clicks_before=before.clicks,
            cpu_s=time.process_time() - started_s,
            serving=number if promoted else serving,
            seen=frozenset(sample.name for sample in train) if promoted else seen,
        )
        decoders.publish(tuning)
        return tuning


def _with_masks(samples: Sequence[Sample], provenances: Collection[Provenance]) -> list[Sample]:
    """Keep the outlines from these sources. Marked as partial, an image gives no tile without any."""
    return [
        replace(sample, instances=kept, partial=True, labelled_area=None)
        for sample in samples
        if (
            kept := tuple(
                each for each in sample.instances if each.provenance in provenances and not each.box_only
            )
        )
    ]


def _examples(samples: Sequence[TileSample], encoders: Encoders) -> list[Example]:
    return [
        Example(
            encoders.features(each.tile, FOR_DECODING), each.tile.size_hw, [i.mask for i in each.instances]
        )
        for each in samples
    ]
