"""Scoring a detector on validation tiles, through the very encoders and decoder that will serve with it."""

from collections.abc import Iterator, Sequence

from maskloop.embeddings import Encoders
from maskloop.loop.box_to_mask import find_instances
from maskloop_core.metrics.matching import Comparison
from maskloop_core.metrics.threshold import Matches
from maskloop_core.progress import Progress
from maskloop_models.detectors.interface import Detector, TileSample
from maskloop_models.sam2 import Decoder


def evaluate(
    encoders: Encoders, detector: Detector, decoder: Decoder, val: Sequence[TileSample], progress: Progress
) -> Matches:
    def comparisons() -> Iterator[Comparison]:
        for done, sample in enumerate(val):
            progress("Evaluating the detector", done, len(val))
            yield sample.instances, find_instances(encoders, detector, decoder, sample.tile)

    return Matches.of(comparisons())
