import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.progress import silent, with_duration
from maskloop_core.tiling import Tiling, cut_instances
from maskloop_core.tiling.covering import Cover
from maskloop_core.tiling.probing import probed_windows
from tests.shapes import box

THRESHOLD, SHARE = 0.4, 0.1
FROM_CUTS = Tiling((256, 256), 358, grain=(0.0,) * 10, object_share=SHARE)  # small images, seen whole
FROM_FRAMES = Tiling((256, 256), 358, object_share=SHARE)  # large images, seen in tiles


def probe(tiling, side_px, best_px, monkeypatch, objects=10):
    """Try a detector that is surest of tiles of `best_px`, and return the tiles' side and the tiles tried."""
    monkeypatch.setattr("maskloop_core.tiling.scale.likeness_of_tiles", lambda *_: 2)

    @cache
    def find(window):
        octaves = math.log2(best_px / window.size_hw[0])
        length = round(SHARE * best_px)
        return [
            Instance("tree", box(0, 0, length, length), score=max(0.65 - 0.06 * abs(octaves), 0.42))
        ] * objects

    image = np.zeros((side_px, side_px, 3), np.uint8)
    windows = probed_windows(tiling, image.shape[:2], image, (), find, THRESHOLD)
    return windows[0].size_hw[0], find.cache_info().misses


@pytest.mark.parametrize("tiling", [FROM_CUTS, FROM_FRAMES])
@pytest.mark.parametrize("best_px", [128, 256, 1024, 1715, 3000])
def test_the_scale_is_found_from_a_few_tiles(tiling, best_px, monkeypatch):
    side_px, tried = probe(tiling, 3000, best_px, monkeypatch)
    assert side_px == best_px
    assert tried <= 20  # of more than a thousand


def test_an_image_like_the_labelled_ones_costs_no_extra_tile(monkeypatch):
    assert probe(FROM_CUTS, 256, 256, monkeypatch) == (256, 1)
    assert probe(FROM_FRAMES, 1000, 256, monkeypatch) == (256, 2)


def test_an_image_of_the_labelled_size_is_cut_if_its_objects_are_far_smaller(monkeypatch):
    assert probe(FROM_CUTS, 256, 128, monkeypatch) == (147, 3)  # the closest view that four tiles give


def test_a_crowd_of_the_labelled_size_is_seen_from_closer():
    seeds = [
        Instance("seed", box(x, y, x + 5, y + 5), score=0.7)
        for x in range(0, 256, 8)
        for y in range(0, 256, 8)
    ]
    tiling, image = replace(FROM_CUTS, object_share=5 / 256), np.zeros((256, 256, 3), np.uint8)
    cover = Cover(tiling, (256, 256), image, (), lambda window: cut_instances(seeds, window), THRESHOLD)
    found, scale = cover.instances(THRESHOLD, silent)
    assert (len(found), scale.tiles) == (1024, 4)


def test_with_nothing_to_go_by_the_labelled_scale_stands(monkeypatch):
    assert probe(FROM_CUTS, 3000, 2048, monkeypatch, objects=0)[0] == 256


def test_a_fixed_size_is_never_second_guessed(monkeypatch):
    assert probe(FROM_CUTS.fixed(500), 3000, 2048, monkeypatch) == (500, 0)
    with pytest.raises(MaskloopError, match="at least 128"):
        FROM_CUTS.fixed(8)


def cover(large_score, length=12):
    """Small trees are sure only in tiles. The whole frame also shows a large object over some of them."""
    places = [(x, y) for x in range(4, 240, 30) for y in range(4, 240, 30)]
    trees = [Instance("tree", box(x, y, x + length, y + length), score=0.7) for x, y in places]
    large = Instance("tree", box(0, 0, 120, 120), score=large_score)

    def candidates(window):
        if window.size_hw == (256, 256):
            return [large, *(replace(each, score=0.45) for each in trees[-10:])]
        return cut_instances(trees, window)

    image = np.zeros((256, 256, 3), np.uint8)
    return Cover(FROM_CUTS, (256, 256), image, (), candidates, THRESHOLD).instances(THRESHOLD, silent)


@pytest.mark.parametrize(("large_score", "count"), [(0.9, 64 - 16 + 1), (0.6, 64)])
def test_an_object_too_large_for_the_tiles_replaces_what_it_is_surer_than(large_score, count):
    assert len(cover(large_score, length=15)[0]) == count


def test_the_scale_is_named_and_so_are_objects_unlike_the_labelled_ones():
    assert cover(0.6, length=15)[1].remarks() == ["Seen in tiles of 147 px, which --tile-size overrides"]
    assert "far smaller" in cover(0.6, length=6)[1].remarks()[1]


def test_only_long_work_says_how_long():
    said = [with_duration("Tiles", seconds) for seconds in (59, 580, 36_000)]
    assert said == ["Tiles", "Tiles, about 10 min", "Tiles, about 10 h"]
