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
from maskloop.loop.rehearsal import rehearsed_prompts
from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.progress import Progress, silent
from maskloop_models.detectors.catalog import DEFAULT
from maskloop_models.detectors.head import HeadDetector
from maskloop_models.detectors.interface import TileSample
from maskloop_models.sam2 import Example
from maskloop_models.sam2.clicker import ClickScores, evaluate_decoder
from maskloop_models.sam2.sampling import ProposedPrompt

# A tile's features take 8 MB.
_TRAIN_TILES = 32
_VARIANTS = 25  # of those
_VAL_TILES = 16
_MIN_VAL_OBJECTS = 5
_REVIEWED = Provenance.DRAWN, Provenance.APPROVED


def tune(
    registry: Registry,
    labelled: Dataset,
    encoders: Encoders,
    *,
    detector: str = DEFAULT,
    seed: int = 0,
    progress: Progress = silent,
) -> Tuning | None:
    """Return None, having done nothing, if the validation images have too few masks that a person drew.

    They are the detector's too, so that a tuned decoder never flatters the model that it becomes part of.
    """
    with registry.training_lock():
        started_s, sam2, decoders = time.process_time(), encoders.sam2, registry.decoders
        last, best, seen = decoders.last_tuning(), decoders.best(sam2), registry.seen()
        split, tiling = sampling.split(labelled, seen, progress), sampling.choose_tiling(labelled)
        drawn = _drawn_only(split.val)
        if sum(len(sample.instances) for sample in drawn) < _MIN_VAL_OBJECTS:
            return None
        reviewed = [sample for sample in split.train if _outlines(sample.instances, _REVIEWED)]
        tiles = sampling.tiles_of(
            sampling.by_priority(reviewed, seen, random.Random(seed)), tiling, _TRAIN_TILES
        )
        train, proposals = _practice(tiles, encoders, detector == DEFAULT, seed, progress)
        val = sampling.encoded(sampling.tiles_of(drawn, tiling, _VAL_TILES), encoders, FOR_DECODING, progress)
        if not (train and val):
            return None
        from maskloop_models.sam2.tuning import tune_decoder  # brings in transformers, which takes seconds

        number = last.number + 1 if last else 1
        weights = decoders.weights_folder(number)
        # It may be left by an attempt that was killed while it was evaluated.
        shutil.rmtree(weights, ignore_errors=True)
        tune_decoder(sam2, train, weights, proposals=proposals, seed=seed, progress=progress)

        def scores_of(folder: Path | None) -> ClickScores:
            # On a copy: until a graph is freed, OpenVINO keeps 200 MB of kernels for its shapes of prompt.
            return evaluate_decoder(sam2.load_decoder(folder), _examples(val, encoders), progress=progress)

        after, before = scores_of(weights), scores_of(best.folder)
        promoted = after.no_worse_than(before)
        serving, seen = (last.serving, last.seen) if last and best.folder else (None, frozenset())
        tuning = Tuning(
            number=number,
            promoted=promoted,
            reason=(
                f"A held-out object takes {after.clicks:.2f} clicks, against {before.clicks:.2f} before; "
                f"from a box, {after.box_gestures:.2f} gestures against {before.box_gestures:.2f}."
            ),
            clicks=after.clicks,
            clicks_before=before.clicks,
            cpu_s=time.process_time() - started_s,
            serving=number if promoted else serving,
            seen=frozenset(sample.name for sample in tiles) if promoted else seen,
        )
        decoders.publish(tuning)
        return tuning


def _practice(
    tiles: Sequence[TileSample], encoders: Encoders, rehearse: bool, seed: int, progress: Progress
) -> tuple[list[Example], list[ProposedPrompt]]:
    """Return the examples to click on, and if wanted, the default detector's prompts on some of them."""
    needs = (*FOR_DECODING, *HeadDetector.needs) if rehearse else FOR_DECODING
    tiles = sampling.encoded(tiles, encoders, needs, progress)
    outlined = [
        replace(each, instances=kept) for each in tiles if (kept := _outlines(each.instances, _REVIEWED))
    ]
    variants = sampling.encoded(sampling.variants_of(outlined, _VARIANTS), encoders, needs, progress)
    examples = _examples([*variants, *outlined][:_TRAIN_TILES], encoders)
    if not (rehearse and variants):
        return examples, []
    unmet = list(zip(variants, examples, strict=False))
    return examples, rehearsed_prompts(tiles, unmet, encoders, seed, progress)


def _drawn_only(samples: Sequence[Sample]) -> list[Sample]:
    """Marked as partial, an image gives no tile without any mask."""
    return [
        replace(sample, instances=kept, partial=True, labelled_area=None)
        for sample in samples
        if (kept := _outlines(sample.instances, {Provenance.DRAWN}))
    ]


def _outlines(instances: Sequence[Instance], provenances: Collection[Provenance]) -> tuple[Instance, ...]:
    return tuple(each for each in instances if each.provenance in provenances and not each.box_only)


def _examples(samples: Sequence[TileSample], encoders: Encoders) -> list[Example]:
    return [
        Example(
            encoders.features(each.tile, FOR_DECODING), each.tile.size_hw, [i.mask for i in each.instances]
        )
        for each in samples
    ]
