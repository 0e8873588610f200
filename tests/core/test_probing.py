import math
from functools import cache

import numpy as np
import pytest

from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.tiling import Tiling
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
@pytest.mark.parametrize("best_px", [128, 256, 1024, 2048, 3000])
def test_the_scale_is_found_from_a_few_tiles(tiling, best_px, monkeypatch):
    side_px, tried = probe(tiling, 3000, best_px, monkeypatch)
    assert side_px == best_px
    assert tried <= 20  # of more than a thousand


def test_an_image_like_the_labelled_ones_costs_no_extra_tile(monkeypatch):
    assert probe(FROM_CUTS, 256, 256, monkeypatch) == (256, 1)
    assert probe(FROM_FRAMES, 1000, 256, monkeypatch) == (256, 2)


def test_an_image_of_the_labelled_size_is_cut_if_its_objects_are_far_smaller(monkeypatch):
    assert probe(FROM_CUTS, 340, 128, monkeypatch)[0] == 128


def test_with_nothing_to_go_by_the_labelled_scale_stands(monkeypatch):
    assert probe(FROM_CUTS, 3000, 2048, monkeypatch, objects=0)[0] == 256


def test_a_fixed_size_is_never_second_guessed(monkeypatch):
    assert probe(FROM_CUTS.fixed(500), 3000, 2048, monkeypatch) == (500, 0)
    with pytest.raises(MaskloopError, match="at least 128"):
        FROM_CUTS.fixed(8)
