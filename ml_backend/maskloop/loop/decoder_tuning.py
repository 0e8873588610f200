"""Tuning SAM2's decoder on the project's masks, behind the same kind of gate as the detector."""

import random
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from maskloop.loop import curriculum
from maskloop.loop.curriculum import Page
from maskloop.loop.decoders import Decoders, Tuning, last_tuning
from maskloop.loop.scenes import Encoders
from maskloop_core.dataset import Dataset, Provenance, Sample
from maskloop_core.progress import Progress
from maskloop_core.tiling import Tiling
from maskloop_models.sam2 import Example
from maskloop_models.sam2.clicker import Verdict, judge
from maskloop_models.sam2.records import INPUT_PX

# A page's features take 8 MB.
_STUDY_PAGES = 32
_JUDGING_PAGES = 16


def tune(
    folder: Path, labelled: Dataset, decoders: Decoders, encoders: Encoders, seed: int, progress: Progress
) -> Tuning | None:
    """Return None, having done nothing, if too few images have masks that a person drew."""
    from maskloop_models.sam2.tuning import tune_decoder  # brings in transformers, which takes seconds

    started_s, sam = time.process_time(), encoders.sam
    last = last_tuning(folder)
    serving = last.serving if last and decoders.serving() is not sam.decoder else None
    seen = last.seen if last and serving else frozenset()
    drawn = _with_masks([sample for sample in labelled.samples if not sample.partial], {Provenance.DRAWN})
    held = curriculum.hold_out(drawn, seen)
    if not held:
        return None
    held_names = {sample.name for sample in held}
    others = [sample for sample in labelled.samples if sample.name not in held_names]
    reviewed = _with_masks(others, {Provenance.DRAWN, Provenance.APPROVED})
    tiling = Tiling.choose(labelled, INPUT_PX)
    ordered = curriculum.by_priority(reviewed, seen, random.Random(seed))
    study = _encoded(curriculum.pages_of(ordered, tiling, encoders, _STUDY_PAGES), encoders, progress)
    exam = _encoded(curriculum.pages_of(held, tiling, encoders, _JUDGING_PAGES), encoders, progress)
    if not (study and exam):
        return None

    number = last.number + 1 if last else 1
    weights = decoders.weights_folder(number)
    shutil.rmtree(weights, ignore_errors=True)  # left by an attempt that was killed while it was judged
    tune_decoder(sam, _examples(study), weights, seed=seed, progress=progress)

    def verdict_on(attempt: int | None) -> Verdict:
        # On a copy: OpenVINO keeps 200 MB of kernels for the many shapes of prompt until a graph is freed.
        progress("Judging the decoder", 0, 0)
        return judge(sam.load_decoder(decoders.weights_folder(attempt) if attempt else None), _examples(exam))

    after, before = verdict_on(number), verdict_on(serving)
    promoted = after.no_worse_than(before)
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
        seen=frozenset(page.sample.name for page in study) if promoted else seen,
    )
    decoders.publish(tuning)
    return tuning


def _with_masks(samples: Sequence[Sample], provenances: set[Provenance]) -> list[Sample]:
    """Keep the outlines from these sources. Marked as partial, an image gives no page without any."""
    return [
        replace(sample, instances=kept, partial=True)
        for sample in samples
        if (
            kept := tuple(
                each for each in sample.instances if each.provenance in provenances and not each.box_only
            )
        )
    ]


def _encoded(pages: Sequence[Page], encoders: Encoders, progress: Progress) -> list[Page]:
    unreadable = encoders.store.prepare(encoders.sam.encoder, (page.scene.view for page in pages), progress)
    return [page for page in pages if page.scene.view not in unreadable]


def _examples(pages: Sequence[Page]) -> list[Example]:
    return [
        Example(page.scene.decoder_features(), page.scene.size_hw, [each.mask for each in page.instances])
        for page in pages
    ]
