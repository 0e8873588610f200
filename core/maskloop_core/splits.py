"""Dividing a dataset into training, validation and test images without a leak between them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.geometry.components import connected_groups
from maskloop_core.images.duplicates import likely_pairs, read_thumbnails
from maskloop_core.images.video import video_of
from maskloop_core.notes import Notes, collected_or_logged
from maskloop_core.progress import Progress, silent

Ratios = tuple[float, float, float]  # train, val, test
Unit = list[Sample]  # images that stay together

DEFAULT_RATIOS: Ratios = (8, 1, 1)
ONE_SCENE = "All images are of one group or scene, so held-out scores will flatter"
_DUPLICATE_CORRELATIONS = (0.9, 0.97, 0.995)


def parse_ratios(text: str) -> Ratios:
    try:
        train, val, test = map(float, text.split(":"))
        if 0 < train < np.inf and 0 <= val < np.inf and 0 <= test < np.inf:
            return train, val, test
    except ValueError:
        pass
    raise MaskloopError(f"{text!r} is not a split; give train:val:test, such as 8:1:1 or 9:1:0.")


def assign_splits(
    dataset: Dataset,
    ratios: Ratios = DEFAULT_RATIOS,
    seed: int = 0,
    *,
    notes: Notes | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Give every sample a split. Those that have one keep it, and draw their groups and duplicates along.

    A source with training images but none for validation gives some up. Unreviewed and partly labelled
    images can judge nothing, so they train, or are left out if they belong with held-out images. The last
    example of a class trains too, or else no model could find it.
    """
    with collected_or_logged(notes) as notes:
        shares = dict(zip(Split, np.divide(ratios, sum(ratios)).tolist(), strict=True))
        samples = dataset.samples
        given = {sample.split for sample in samples}
        splits = {sample.name: sample.split for sample in samples if sample.split}
        if None in given or (shares[Split.VAL] and Split.TRAIN in given and Split.VAL not in given):
            units = _find_units(samples, shares[Split.TRAIN], notes, progress)
            units.sort(key=lambda unit: _draw(seed, min(sample.name for sample in unit)))
            splits = _fill(units, shares)
            if shares[Split.VAL] and Split.VAL not in splits.values():
                _carve_validation(units, splits, shares[Split.VAL], notes)

        kept = []
        for sample in samples:
            if split := splits.get(sample.name):
                if split is Split.TRAIN or sample.can_judge:
                    kept.append(replace(sample, split=split))
                else:
                    notes.left_out("unreviewed or partial labels among held-out images", sample.name)
        return replace(dataset, samples=tuple(kept))


def _draw(seed: int, name: str) -> bytes:
    """A random rank that, unlike a shuffle, does not depend on the other images or their order."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="replace")).digest()


def _find_units(
    samples: Sequence[Sample], train_share: float, notes: Notes, progress: Progress
) -> list[Unit]:
    readable, thumbnails = [], []
    samples = sorted(samples, key=lambda sample: sample.name)
    for done, thumbnail in enumerate(read_thumbnails(samples)):
        progress("Looking for near-duplicates", done, len(samples))
        if isinstance(thumbnail, UnreadableImageError):
            notes.left_out("unreadable image", thumbnail)
        else:
            readable.append(samples[done])
            thumbnails.append(thumbnail)
    first_of_group: dict[str, int] = {}
    grouped = [
        (first_of_group.setdefault(group, index), index)
        for index, sample in enumerate(readable)
        if (group := sample.group or video_of(sample.name) or video_of(sample.path.name)) is not None
    ]
    pairs = list(likely_pairs(thumbnails))

    # Under a fixed camera every frame resembles every other, and only the closest are duplicates.
    for least in _DUPLICATE_CORRELATIONS:
        units = connected_groups(readable, [*grouped, *((a, b) for a, b, alike in pairs if alike >= least)])
        if max(map(len, units), default=0) <= train_share * len(readable):
            return units
    if len(units) == 1 < len(readable):
        # Training needs something to validate on, and here no honest choice exists.
        notes.add(ONE_SCENE, readable[0].name)
        units = connected_groups(readable, grouped)
    return units if len(units) > 1 else connected_groups(readable, [])


def _fill(units: list[Unit], shares: dict[Split, float]) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    counts: Counter[Split] = Counter()
    examples = _examples(sample for unit in units for sample in unit)  # that are not held out

    def place(unit: Unit, split: Split) -> None:
        for sample in unit:
            splits[sample.name] = sample.split or split
            counts[splits[sample.name]] += sample.can_judge
        examples.subtract(_examples(sample for sample in unit if splits[sample.name] is not Split.TRAIN))

    free = []
    for unit in units:
        given = {sample.split for sample in unit}
        if inherited := next((split for split in Split if split in given), None):
            place(unit, inherited)
        elif _holds_last_example(unit, examples):
            place(unit, Split.TRAIN)
        elif any(sample.instances and sample.can_judge for sample in unit):
            free.append(unit)
        elif any(sample.can_judge for sample in unit):
            free.insert(0, unit)
        else:
            place(unit, Split.TRAIN)

    # Large units go first, while there is room for them. Among equals backgrounds do, which leaves images
    # with objects for the splits that are still empty at the end.
    free.sort(key=len, reverse=True)
    total = sum(sample.can_judge for unit in units for sample in unit)
    for index, unit in enumerate(free):
        wanted = [split for split in Split if shares[split]]
        empty = [split for split in wanted if not counts[split]]
        candidates = empty[:1] if len(free) - index <= len(empty) else wanted
        if _holds_last_example(unit, examples):
            candidates = [Split.TRAIN]
        place(unit, max(candidates, key=lambda split: shares[split] * total - counts[split]))
    return splits


def _examples(samples: Iterable[Sample]) -> Counter[str]:
    return Counter(instance.label for sample in samples for instance in sample.instances)


def _holds_last_example(unit: Unit, examples: Counter[str]) -> bool:
    return any(count >= examples[label] for label, count in _examples(unit).items())


def _carve_validation(units: list[Unit], splits: dict[str, Split], share: float, notes: Notes) -> None:
    training = [unit for unit in units if all(splits[sample.name] is Split.TRAIN for sample in unit)]
    wanted = max(1, round(share * sum(sample.can_judge for unit in training for sample in unit)))
    candidates = [unit for unit in training if any(s.instances and s.can_judge for s in unit)]
    taken, examples = 0, _examples(sample for unit in training for sample in unit)
    for unit in sorted(candidates, key=lambda unit: max(len(unit), wanted))[:-1]:
        is_closer = abs(taken + len(unit) - wanted) < abs(taken - wanted) or not taken
        if is_closer and not _holds_last_example(unit, examples):
            examples.subtract(_examples(unit))
            taken += len(unit)
            for sample in unit:
                splits[sample.name] = Split.VAL
                notes.add("Moved from train to val, since the source has no val", sample.name)
