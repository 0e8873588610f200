"""The prompts that pre-labelling sends, errors and all, for SAM2's decoder to practise on.

A detector is too exact on the tiles that it has learned. So a quick one learns the tiles, and is then run on
crops of them that it has never met.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch

from maskloop.embeddings import Encoders
from maskloop.loop.box_to_mask import prompt_for
from maskloop_core.progress import Progress
from maskloop_models.detectors.head import HeadDetector
from maskloop_models.detectors.head.targets import Targets
from maskloop_models.detectors.interface import Detection, TileSample
from maskloop_models.sam2 import Example
from maskloop_models.sam2.sampling import ProposedPrompt

_SCHEDULE = 0.2
_MIN_OVERLAP = 0.25  # soft IoU: below it, a detection means no object in particular


def rehearsed_prompts(
    taught: Sequence[TileSample],
    unmet: Sequence[tuple[TileSample, Example]],
    encoders: Encoders,
    seed: int,
    progress: Progress,
) -> list[ProposedPrompt]:
    """Each of the `unmet` tiles comes with an example of the same masks, in the same order."""
    torch.manual_seed(seed)
    detector = HeadDetector(encoders.sam2.device)
    read = partial(encoders.features, needs=HeadDetector.needs)
    detector.fit(taught, read, _SCHEDULE, seed, progress)
    return [
        ProposedPrompt(example, prompt_for(detection, example.size_hw), example.masks[index])
        for sample, example in unmet
        for detection, index in _meant(detector.detect(read(sample.tile)), sample)
    ]


def _meant(detections: Sequence[Detection], sample: TileSample) -> Iterator[tuple[Detection, int]]:
    """Pair each detection with the position of the instance that its sketch is most like."""
    coverage = Targets.of(sample).coverage().numpy()
    areas = coverage.sum(axis=1)
    for detection in detections:
        assert detection.sketch is not None
        sketch = detection.sketch.ravel()
        shared = coverage @ sketch
        overlaps = shared / (areas + sketch.sum() - shared + 1e-6)
        if overlaps.max() > _MIN_OVERLAP:
            yield detection, int(overlaps.argmax())
