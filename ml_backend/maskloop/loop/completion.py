"""Guessing the rest of partly labelled images, where a round has little else to learn from.

Such an image shows only what a few objects look like, and a detector that has seen nothing else finds them
everywhere. Their sure look-alikes can stand in for the other objects, and whatever is clearly unlike them for
the background.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2

from maskloop.embeddings import Encoders
from maskloop.loop.round import Effort
from maskloop.loop.similar import Search
from maskloop_core.dataset import Dataset
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.metrics.matching import score_of
from maskloop_core.metrics.threshold import SHOW_NOTHING
from maskloop_core.progress import Progress
from maskloop_models.detectors.interface import TileSample
from maskloop_models.sam2 import Decoder

_SURE = 0.5  # a look-alike's score
_CLEARLY_UNLIKE = 0.3  # in likeness
_CAUTIOUS_THRESHOLD = 0.6
_OBJECTS_PER_CLASS = 3  # with more, a class that is still missing is a rare one
_OBJECTS_FOR_AREAS = 30  # smaller labelled areas show a quick round too little of the background
_MAX_TILES = 4  # each takes a second


def completed(
    samples: Sequence[TileSample], encoders: Encoders, decoder: Decoder, progress: Progress
) -> list[TileSample]:
    """Complete a few of the tiles that teach no background, if they outnumber those that do.

    A guess may take the objects of a class without an example for background, so true labels are preferred.
    """
    bare = [index for index, each in enumerate(samples) if each.partial and not each.labelled_area]
    lacking = len(bare) - (len(samples) - len(bare))
    richest = sorted((i for i in bare if samples[i].instances), key=lambda i: -len(samples[i].instances))
    chosen, result = richest[: max(0, min(lacking, _MAX_TILES))], list(samples)
    for done, index in enumerate(chosen):
        progress("Completing partly labelled images", done, len(chosen))
        result[index] = _completed(samples[index], encoders, decoder)
    return result


def guarded_threshold(labelled: Dataset, effort: Effort = Effort.QUICK) -> float | None:
    """Return the threshold for an unvalidated model that leans on partly labelled images, or else None.

    Its pre-labels must not cost more edits than none, and it would give the objects of a class that it has
    never seen another class.
    """
    labels = [instance.label for each in labelled.samples for instance in each.instances]
    trusts_areas = effort is Effort.THOROUGH or len(labels) >= _OBJECTS_FOR_AREAS
    is_bare = [each.partial and not (trusts_areas and each.labelled_area) for each in labelled.samples]
    knows_classes = set(labels) >= set(labelled.classes)
    if all(is_bare):
        return _CAUTIOUS_THRESHOLD if knows_classes else SHOW_NOTHING
    is_early = len(labels) < _OBJECTS_PER_CLASS * len(labelled.classes)
    return SHOW_NOTHING if any(is_bare) and is_early and not knows_classes else None


def _completed(sample: TileSample, encoders: Encoders, decoder: Decoder) -> TileSample:
    window = sample.tile.window or Window.whole(sample.tile.size_hw)
    examples = [replace(each, mask=each.mask.shifted(window.x0, window.y0)) for each in sample.instances]
    search = Search(encoders, decoder, replace(sample.tile, window=None), examples, tiles=[window])
    others = tuple(each for each in search.in_tile(window) if score_of(each) >= _SURE)
    background = cv2.resize(search.likeness(window), window.size_hw[::-1]) < _CLEARLY_UNLIKE
    return replace(sample, instances=sample.instances + others, labelled_area=Mask.from_array(background))
