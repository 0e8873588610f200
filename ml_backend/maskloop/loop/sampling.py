"""Which labelled images a round trains on and which validate it. Both are bounded, so a round's time is."""

import logging
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from maskloop.embeddings import Encoders
from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images.tiles import Tile
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.splits import ONE_SCENE, assign_splits
from maskloop_core.tiling import Tiling, cut_instances
from maskloop_models.detectors.interface import TileSample
from maskloop_models.encoders import SAM2

logger = logging.getLogger(__name__)
T = TypeVar("T")

_MIN_IMAGES_TO_VALIDATE = 5
_VAL_SHARE = 0.3
_MAX_VAL_IMAGES = 32
_IMAGES_PER_CLASS = 4  # that a round is sure to see, however rare the class
_MAX_VARIANTS = 4  # of one tile
_VARIANT_SIDES = (0.6, 0.9)  # as a share of the tile's


class TrainVal(NamedTuple):
    train: list[Sample]
    val: list[Sample]
    flatters: bool = False  # all images show one scene, so the validation images are too easy


def split(labelled: Dataset, seen: Collection[str], progress: Progress = silent) -> TrainVal:
    """Hold out images that were not `seen`, if there are any, with their groups and near-duplicates."""
    samples = [each for each in labelled.samples if each.instances or each.labelled_area or not each.partial]
    judges = sum(sample.can_judge for sample in samples)
    if judges < _MIN_IMAGES_TO_VALIDATE:
        return TrainVal(samples, [])
    share, notes = min(_VAL_SHARE, _MAX_VAL_IMAGES / judges), Notes()
    given = tuple(replace(each, split=Split.TRAIN if each.name in seen else None) for each in samples)
    assigned = assign_splits(
        replace(labelled, samples=given), (1 - share, share, 0), notes=notes, progress=progress
    )
    for unreadable in notes.subjects.get("Left out, unreadable image", ()):
        logger.warning("%s", unreadable)
    train, val = (
        [each for each in assigned.samples if each.split is side] for side in (Split.TRAIN, Split.VAL)
    )
    return TrainVal(train, val, ONE_SCENE in notes.subjects)


def choose_tiling(labelled: Dataset) -> Tiling:
    """Follow people's labels, since a scale taken from the model's own would drift."""
    reviewed = tuple(sample for sample in labelled.samples if sample.instances and sample.reviewed)
    return Tiling.choose(replace(labelled, samples=reviewed or labelled.samples), SAM2.input_px)


def by_priority(samples: Sequence[Sample], seen: Collection[str], rng: random.Random) -> list[Sample]:
    """Put a few images of each class first, and then new, reviewed and any other images by turns."""
    shuffled = rng.sample(samples, len(samples))
    reviewed = [sample for sample in shuffled if sample.reviewed]
    by_class: dict[str, list[Sample]] = {}
    for sample in chain(reviewed, shuffled):
        for label in {instance.label for instance in sample.instances}:
            by_class.setdefault(label, []).append(sample)
    new = [sample for sample in reviewed if sample.name not in seen]
    ordered = chain(
        _by_turns([of_class[:_IMAGES_PER_CLASS] for _, of_class in sorted(by_class.items())]),
        _by_turns([new, reviewed, shuffled]),
    )
    return list({sample.name: sample for sample in ordered}.values())


def tiles_of(samples: Sequence[Sample], tiling: Tiling, at_most: int) -> list[TileSample]:
    """Take tiles from the images by turns, leaving out those that cannot be opened."""
    readable = (tiles for sample in samples if (tiles := _tiles(sample, tiling)))
    return list(islice(_by_turns(list(islice(readable, at_most))), at_most))


def variants_of(samples: Sequence[TileSample], at_most: int) -> list[TileSample]:
    """Crop and turn the tiles anew, for the encoders to see: warping their features only imitates that.

    A variant follows from its name and its tile alone, so later rounds find it in the cache.
    """
    varied = (_variant(each, number) for number in range(_MAX_VARIANTS) for each in samples if each.instances)
    return [sample for sample in islice(varied, at_most) if sample.instances]


def encoded(
    samples: Sequence[TileSample], encoders: Encoders, needs: Sequence[str], progress: Progress
) -> list[TileSample]:
    """Return those whose features could be cached, which are all that can be read."""
    encoders.store.mark_labelled(sample.tile for sample in samples if sample.reviewed)
    unreadable = encoders.prepare((sample.tile for sample in samples), needs, progress)
    return [sample for sample in samples if sample.tile not in unreadable]


def _tiles(sample: Sample, tiling: Tiling) -> list[TileSample]:
    whole = TileSample(
        sample.name,
        Tile(sample.path, bands=sample.bands),
        sample.instances,
        sample.partial,
        sample.labelled_area,
    )
    try:
        windows = tiling.windows(sample.size_hw, sample.path, sample.bands)
        windows = random.Random(sample.name).sample(windows, len(windows))
        tiles = [replace(_cropped(whole, window), tile=whole.tile.cut(window)) for window in windows]
    except UnreadableImageError as error:
        logger.warning("%s", error)
        return []
    with_objects = [tile for tile in tiles if tile.instances]
    without = [tile for tile in tiles if not tile.instances and (tile.labelled_area or not tile.partial)]
    return list(_by_turns([with_objects[::2], with_objects[1::2], without]))


def _cropped(sample: TileSample, window: Window) -> TileSample:
    area = sample.labelled_area and sample.labelled_area.clipped(window).shifted(-window.x0, -window.y0)
    return replace(sample, instances=cut_instances(sample.instances, window), labelled_area=area)


def _variant(sample: TileSample, number: int) -> TileSample:
    base = sample.tile.window or Window.whole(sample.tile.size_hw)
    rng = random.Random(f"{sample.name} {base} {number}")
    share = rng.uniform(*_VARIANT_SIDES)
    height, width = (max(1, round(share * side)) for side in base.size_hw)
    x0, y0 = rng.randint(0, base.size_hw[1] - width), rng.randint(0, base.size_hw[0] - height)
    crop = Window(x0, y0, x0 + width, y0 + height)
    flip_x, flip_y, transpose = (rng.random() < 0.5 for _ in range(3))
    tile = Tile(
        sample.tile.image, crop.shifted(base.x0, base.y0), flip_x, flip_y, transpose, sample.tile.bands
    )
    cropped = _cropped(sample, crop)
    instances = tuple(
        replace(each, mask=_turned(each.mask, crop.size_hw, tile)) for each in cropped.instances
    )
    area = cropped.labelled_area and _turned(cropped.labelled_area, crop.size_hw, tile)
    return replace(sample, tile=tile, instances=instances, labelled_area=area)


def _turned(mask: Mask, size_hw: tuple[int, int], tile: Tile) -> Mask:
    pixels, (x0, y0, x1, y1) = mask.crop(), mask.box_xyxy
    if tile.flip_x:
        pixels, x0 = np.fliplr(pixels), size_hw[1] - x1
    if tile.flip_y:
        pixels, y0 = np.flipud(pixels), size_hw[0] - y1
    return Mask.from_array(pixels.T, (y0, x0)) if tile.transpose else Mask.from_array(pixels, (x0, y0))


def _by_turns(groups: Sequence[Sequence[T]]) -> Iterator[T]:
    return (item for turn in zip_longest(*groups) for item in turn if item is not None)
