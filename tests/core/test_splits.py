from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from maskloop_core.dataset import Dataset, Instance, Provenance, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.notes import Notes
from maskloop_core.splits import assign_splits, parse_ratios
from tests.shapes import RING, make_sample, scene

LEAF = Instance("leaf", RING)
GUESS = replace(LEAF, provenance=Provenance.MODEL)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return [make_sample(folder, f"{n:02}.jpg", LEAF, seed=n) for n in range(30)]


def splits_of(samples, **options):
    return {s.name: s.split for s in assign_splits(Dataset(("leaf",), tuple(samples)), **options).samples}


def counts(splits):
    return tuple(Counter(splits.values())[split] for split in Split)


@pytest.mark.parametrize(
    ("count", "expected"), [(1, (1, 0, 0)), (2, (1, 1, 0)), (3, (1, 1, 1)), (30, (24, 3, 3))]
)
def test_splits_follow_the_ratios_and_are_usable_when_small(samples, count, expected):
    assert counts(splits_of(samples[:count])) == expected


def test_the_seed_decides_and_the_order_does_not(samples):
    assert splits_of(samples) == splits_of(samples[::-1]) != splits_of(samples, seed=1)


def test_assignments_hold_as_the_set_grows(samples):
    before = splits_of(samples[:10])
    after = splits_of(replace(sample, split=before.get(sample.name)) for sample in samples)
    assert before.items() <= after.items()
    assert counts(after) == (24, 3, 3)


def test_groups_stay_together(samples):
    splits = splits_of(replace(sample, group=f"row {n % 5}") for n, sample in enumerate(samples))
    assert len({(int(name[:2]) % 5, split) for name, split in splits.items()}) == 5
    assert counts(splits) == (18, 6, 6)


def test_a_shifted_darker_copy_follows_its_original(samples, tmp_path):
    Image.fromarray((np.roll(scene(4), (3, 7), (0, 1)) * 0.8).astype(np.uint8)).save(tmp_path / "copy.jpg")
    copy = replace(samples[4], name="copy.jpg", path=tmp_path / "copy.jpg")
    given = [replace(sample, split=Split.TEST if sample is samples[4] else Split.VAL) for sample in samples]
    assert splits_of([*given, copy])["copy.jpg"] is Split.TEST


def test_one_scene_still_splits_but_says_so(samples):
    notes = Notes()
    assert counts(splits_of((replace(samples[0], name=name) for name in "abc"), notes=notes)) == (1, 1, 1)
    assert "flatter" in notes.summary()[0]


def test_model_labels_only_train_and_never_beside_a_held_out_twin(samples):
    guesses = [replace(sample, instances=(GUESS,)) for sample in samples[3:]]
    twin = replace(samples[0], name="twin.jpg", instances=(GUESS,))
    splits = splits_of([replace(samples[0], split=Split.TEST), *samples[1:3], *guesses, twin])
    assert {splits[sample.name] for sample in guesses} == {Split.TRAIN}
    assert "twin.jpg" not in splits
    assert counts(splits) == (28, 1, 1)


def test_a_source_without_val_gives_some_of_train_and_none_of_test(samples):
    splits = splits_of(replace(s, split=Split.TRAIN if n < 20 else Split.TEST) for n, s in enumerate(samples))
    assert counts(splits) == (18, 2, 10)


@pytest.mark.parametrize("given", [None, Split.TRAIN])
def test_the_last_example_of_a_class_trains(samples, given):
    rare = (LEAF, replace(LEAF, label="rare"))
    for seed in range(12):
        pool = [replace(s, split=given, instances=rare[: 1 + (n < 2)]) for n, s in enumerate(samples[:6])]
        pool[5] = replace(pool[5], instances=(replace(LEAF, label="unique"),))
        splits = splits_of(pool, ratios=(1, 1, 0), seed=seed)
        assert splits["05.jpg"] is Split.TRAIN
        assert Split.TRAIN in (splits["00.jpg"], splits["01.jpg"])
        assert Split.VAL in splits.values()


@pytest.mark.parametrize("text", ["", "8:2", "0:1:1", "8:-1:1", "nan:1:1"])
def test_bad_ratios_are_refused(text):
    with pytest.raises(MaskloopError, match="8:1:1"):
        parse_ratios(text)
