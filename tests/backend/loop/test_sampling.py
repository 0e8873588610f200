import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from maskloop.loop import sampling
from maskloop.loop.active_learning import cover
from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling import Tiling
from tests.shapes import make_sample, scene

WEED = Instance("weed", Mask.filled(Window(0, 0, 4, 4)))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return [make_sample(folder, f"{index}.jpg", WEED, seed=index) for index in range(150)]


def split(samples, seen=()):
    return sampling.split(Dataset(("weed",), tuple(samples)), seen)


def test_only_complete_reviewed_images_validate(samples):
    partial = [replace(sample, partial=True) for sample in samples[5:15]]
    guessed = [
        replace(s, instances=(WEED, replace(WEED, provenance=Provenance.MODEL))) for s in samples[15:25]
    ]
    assert not split([*samples[:4], *partial, *guessed]).val
    val = split([*samples[:5], *partial, *guessed]).val
    assert val
    assert {sample.name for sample in val} < {sample.name for sample in samples[:5]}


def test_as_a_project_grows_no_validation_image_has_been_learned_from(samples):
    seen = {sample.name for sample in samples[:4]}
    for count in (*range(5, 30), *range(30, 151, 10)):
        train, val, _ = split(samples[:count], seen)
        assert val
        assert seen.isdisjoint(sample.name for sample in val)
        seen |= {sample.name for sample in train}
    assert len(val) == 32


def test_shifted_copies_and_groups_never_straddle_the_split(samples, tmp_path):
    copies = []
    for index, shift in np.ndindex(10, 4):
        Image.fromarray(np.roll(scene(index), 2 * shift, (0, 1))).save(
            path := tmp_path / f"{shift}-{index}.jpg"
        )
        copies.append(replace(samples[0], name=path.name, path=path))
    grouped = [replace(sample, group=sample.name[-5]) for sample in samples[:40]]
    for pool in (copies, grouped):
        train, val = ({sample.name[-5] for sample in side} for side in split(pool)[:2])
        assert (len(train), len(val), train & val) == (7, 3, set())


def test_one_scene_is_said_to_flatter(samples):
    assert split(replace(samples[0], name=name) for name in "abcde").flatters
    assert not split(samples[:5]).flatters


def test_a_class_seen_once_is_never_held_out_and_always_learned(samples):
    for position in range(20):
        pool = samples[:20]
        rare = pool[position] = replace(pool[position], instances=(replace(WEED, label="rare"),))
        assert rare.name not in {sample.name for sample in split(pool).val}
        assert rare in sampling.by_priority(pool, (), random.Random(0))[:2]


def test_new_images_come_early_among_thousands(samples):
    pool = [replace(samples[0], name=str(index)) for index in range(2000)]
    ordered = sampling.by_priority(pool, {sample.name for sample in pool[:-10]}, random.Random(0))
    assert len(ordered) == 2000
    assert set(pool[-10:]) <= set(ordered[:40])


def test_masks_and_labelled_areas_stay_on_their_pixels_in_every_tile_and_variant(tmp_path):
    pixels = np.zeros((300, 500), np.uint8)
    pixels[40:260, 100:400] = 100
    pixels[90:200, 150:190] = pixels[170:200, 150:330] = 255
    Image.fromarray(pixels).save(path := tmp_path / "l.png")
    weed, area = Instance("weed", Mask.from_array(pixels == 255)), Mask.from_array(pixels)
    sample = Sample("l", path, pixels.shape, (weed,), partial=True, labelled_area=area)

    tiles = sampling.tiles_of([sample], Tiling((200, 300), 0), 99)
    variants = sampling.variants_of(tiles, 99)
    assert len(tiles) > 1
    assert {each.tile.transpose for each in variants} == {False, True}
    for each in tiles + variants:
        shown = each.tile.read()[..., 0]
        assert (each.instances[0].mask.to_array(each.tile.size_hw) == (shown == 255)).all()
        assert (each.labelled_area.to_array(each.tile.size_hw) == (shown > 0)).all()


def test_ranking_covers_each_unlabelled_cluster_before_it_repeats_one():
    cluster_of = np.repeat([0, 1, 2], [9, 6, 3])
    points = np.eye(8)[cluster_of] + np.random.default_rng(0).normal(0, 0.01, (18, 8))
    assert cluster_of[cover(points, points[:1], np.ones(18), 2)].tolist() == [1, 2]
    assert cluster_of[cover(points, points[:1], 1 + 9.0 * (cluster_of == 2), 1)].tolist() == [2]
    assert sorted(cover(points, points[:0], np.ones(18), 99)) == list(range(18))
