"""Which labelled images a round learns from and which judge it. Both are bounded, so a round's time is."""

import hashlib
import logging
import random
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import TypeVar

import numpy as np

from maskloop.loop.scenes import CachedScene, Encoders
from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import read_size_hw
from maskloop_core.images.tiles import Tile
from maskloop_core.tiling import Tiling, cut_instances

logger = logging.getLogger(__name__)
T = TypeVar("T")

_MIN_IMAGES_TO_JUDGE = 5
_HELD_OUT_SHARE = 0.3
_MAX_HELD_OUT = 32
_IMAGES_PER_CLASS = 4  # that a round is sure to see, however rare the class
_MAX_VARIANTS = 4  # of one view
_VARIANT_SIDES = (0.6, 0.9)  # as a share of the view's


@dataclass(frozen=True, slots=True)
class Page:
    """One view of a labelled image, with its objects in that view's pixels."""

    sample: Sample
    scene: CachedScene
    instances: tuple[Instance, ...]


def is_reviewed(sample: Sample) -> bool:
    return all(instance.provenance is not Provenance.MODEL for instance in sample.instances)


def can_judge(sample: Sample) -> bool:
    return is_reviewed(sample) and not sample.partial


def hold_out(judges: Sequence[Sample], seen: Collection[str]) -> list[Sample]:
    """Choose images to judge by, if possible among those that the serving round has not `seen`.

    The order is a hash of the names, so most of the choice carries over from one round to the next.
    """
    if len(judges) < _MIN_IMAGES_TO_JUDGE:
        return []
    unseen = [sample for sample in judges if sample.name not in seen]
    ordered = sorted(unseen or judges, key=lambda sample: hashlib.sha256(sample.name.encode()).digest())
    # A class whose last example was held out could only be judged as missed.
    left = Counter(label for sample in judges for label in _labels(sample))
    quota = min(_MAX_HELD_OUT, round(_HELD_OUT_SHARE * len(judges)))
    held: list[Sample] = []
    for sample in ordered:
        if len(held) < quota and all(left[label] > 1 for label in _labels(sample)):
            left.subtract(_labels(sample))
            held.append(sample)
    return held


def by_priority(samples: Sequence[Sample], seen: Collection[str], rng: random.Random) -> list[Sample]:
    """Put a few images of each class first, and then new, reviewed and any other images by turns."""
    shuffled = rng.sample(samples, len(samples))
    reviewed = [sample for sample in shuffled if is_reviewed(sample)]
    by_class: dict[str, list[Sample]] = {}
    for sample in chain(reviewed, shuffled):
        for label in _labels(sample):
            by_class.setdefault(label, []).append(sample)
    new = [sample for sample in reviewed if sample.name not in seen]
    ordered = chain(
        _by_turns([of_class[:_IMAGES_PER_CLASS] for _, of_class in sorted(by_class.items())]),
        _by_turns([new, reviewed, shuffled]),
    )
    return list({sample.name: sample for sample in ordered}.values())


def pages_of(
    samples: Sequence[Sample],
    tiling: Tiling,
    encoders: Encoders,
    at_most: int,
) -> list[Page]:
    """Take views from the images by turns, leaving out those that cannot be opened."""
    readable = (pages for sample in samples if (pages := _pages(sample, tiling, encoders)))
    return list(islice(_by_turns(list(islice(readable, at_most))), at_most))


def variants_of(pages: Sequence[Page], at_most: int) -> list[Page]:
    """Crop and turn the pages anew, for the encoders to see: warping their features only imitates that.

    A variant follows from its page alone, so later rounds find it in the cache.
    """
    varied = (_variant(page, number) for number in range(_MAX_VARIANTS) for page in pages if page.instances)
    return [page for page in islice(varied, at_most) if page.instances]


def _pages(sample: Sample, tiling: Tiling, encoders: Encoders) -> list[Page]:
    try:
        read_size_hw(sample.path)
        windows = tiling.windows(sample.size_hw, sample.path)
    except UnreadableImageError as error:
        logger.warning("%s", error)
        return []
    windows = random.Random(sample.name).sample(windows, len(windows))
    pages = [
        Page(
            sample,
            encoders.scene(sample.path, sample.size_hw, window),
            cut_instances(sample.instances, window),
        )
        for window in windows
    ]
    with_objects = [page for page in pages if page.instances]
    without = [] if sample.partial else [page for page in pages if not page.instances]
    return list(_by_turns([with_objects[::2], with_objects[1::2], without]))


def _variant(page: Page, number: int) -> Page:
    base = page.scene.view.window or Window.whole(page.sample.size_hw)
    rng = random.Random(f"{page.sample.path.name} {base} {number}")
    share = rng.uniform(*_VARIANT_SIDES)
    height, width = (max(1, round(share * side)) for side in base.size_hw)
    x0, y0 = rng.randint(0, base.size_hw[1] - width), rng.randint(0, base.size_hw[0] - height)
    crop = Window(x0, y0, x0 + width, y0 + height)
    view = Tile(page.sample.path, crop.shifted(base.x0, base.y0), *(rng.random() < 0.5 for _ in range(3)))
    instances = tuple(
        replace(instance, mask=_turned(instance.mask, crop.size_hw, view))
        for instance in cut_instances(page.instances, crop)
    )
    size_hw = (width, height) if view.transpose else (height, width)
    return Page(page.sample, replace(page.scene, view=view, size_hw=size_hw), instances)


def _turned(mask: Mask, size_hw: tuple[int, int], view: Tile) -> Mask:
    pixels, (x0, y0, x1, y1) = mask.crop(), mask.box_xyxy
    if view.flip_x:
        pixels, x0 = np.fliplr(pixels), size_hw[1] - x1
    if view.flip_y:
        pixels, y0 = np.flipud(pixels), size_hw[0] - y1
    return Mask.from_array(pixels.T, (y0, x0)) if view.transpose else Mask.from_array(pixels, (x0, y0))


def _labels(sample: Sample) -> set[str]:
    return {instance.label for instance in sample.instances}


def _by_turns(groups: Sequence[Sequence[T]]) -> Iterator[T]:
    return (item for turn in zip_longest(*groups) for item in turn if item is not None)
