import random
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from maskloop.loop import curriculum
from maskloop.loop.ranking import cover
from maskloop.loop.scenes import Encoders
from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling import Tiling

WEED = Instance("weed", Mask.filled(Window(0, 0, 4, 4)))
NO_ENCODERS = Encoders(None, None)


def samples(count):
    return [Sample(f"{index}.jpg", Path(f"{index}.jpg"), (8, 8), (WEED,)) for index in range(count)]


def test_only_complete_reviewed_images_judge():
    [sample] = samples(1)
    assert curriculum.can_judge(sample)
    assert curriculum.can_judge(replace(sample, instances=()))
    assert not curriculum.can_judge(replace(sample, partial=True))
    assert not curriculum.can_judge(
        replace(sample, instances=(WEED, replace(WEED, provenance=Provenance.MODEL)))
    )


def test_as_a_project_grows_no_judge_has_been_learned_from():
    everything, seen = samples(150), {f"{index}.jpg" for index in range(4)}
    for count in range(5, 150):
        held = {sample.name for sample in curriculum.hold_out(everything[:count], seen)}
        assert held
        assert held.isdisjoint(seen)
        seen |= {sample.name for sample in everything[:count]} - held
    assert len(held) == 32


def test_a_class_seen_once_is_never_held_out_and_always_learned():
    for position in range(20):
        pool = samples(20)
        rare = pool[position] = replace(pool[position], instances=(replace(WEED, label="rare"),))
        assert rare not in curriculum.hold_out(pool, ())
        assert rare in curriculum.by_priority(pool, (), random.Random(0))[:2]


def test_new_images_come_early_among_thousands():
    pool = samples(2000)
    ordered = curriculum.by_priority(pool, {sample.name for sample in pool[:-10]}, random.Random(0))
    assert len(ordered) == 2000
    assert set(pool[-10:]) <= set(ordered[:40])


def test_masks_stay_on_their_pixels_in_every_tile_and_variant(tmp_path):
    pixels = np.zeros((300, 500), np.uint8)
    pixels[90:200, 150:190] = pixels[170:200, 150:330] = 255
    Image.fromarray(pixels).save(tmp_path / "l.png")
    sample = Sample("l", tmp_path / "l.png", pixels.shape, (Instance("weed", Mask.from_array(pixels)),))
    pages = curriculum.pages_of([sample], Tiling((200, 300), 0), NO_ENCODERS, 99)
    variants = curriculum.variants_of(pages, 99)
    assert len(pages) > 1
    assert {page.scene.view.transpose for page in variants} == {False, True}
    for page in pages + variants:
        assert (
            page.instances[0].mask.to_array(page.scene.size_hw) == (page.scene.pixels()[..., 0] > 0)
        ).all()


def test_ranking_covers_each_unlabelled_cluster_before_it_repeats_one():
    cluster_of = np.repeat([0, 1, 2], [9, 6, 3])
    points = np.eye(8)[cluster_of] + np.random.default_rng(0).normal(0, 0.01, (18, 8))
    assert cluster_of[cover(points, points[:1], np.ones(18), 2)].tolist() == [1, 2]
    assert cluster_of[cover(points, points[:1], 1 + 9.0 * (cluster_of == 2), 1)].tolist() == [2]
    assert sorted(cover(points, points[:0], np.ones(18), 99)) == list(range(18))
