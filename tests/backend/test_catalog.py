"""Knowing images by their content."""

import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from maskloop.launch.scanning import follow
from maskloop.studio.catalog import Catalog, Shown
from maskloop.studio.fingerprint import fingerprint


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".webp"])
def test_a_small_edit_anywhere_changes_the_fingerprint(tmp_path, suffix):
    rng = np.random.default_rng(0)
    noise, found = rng.integers(0, 256, (600, 600, 3), np.uint8), set()
    for number in range(8):
        edited, (y, x) = noise.copy(), rng.integers(0, 590, 2)
        edited[y : y + 10, x : x + 10] = 0
        Image.fromarray(edited).save(path := tmp_path / f"{number}{suffix}")
        found.add(fingerprint(path))
    assert len(found) == 8


def test_every_beginning_of_a_jpeg_has_a_fingerprint_of_its_own(tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    jpeg = (tmp_path / "a.jpg").read_bytes()
    paths = [tmp_path / f"{length}.jpg" for length in range(0, len(jpeg), 7)]
    for path in paths:
        path.write_bytes(jpeg[: int(path.stem)])
    assert len(set(map(fingerprint, paths))) == len(paths)


@pytest.mark.parametrize("seed", range(20))
def test_a_name_never_changes_its_pixels_and_all_pixels_have_a_name(seed):
    rng, catalog = random.Random(seed), Catalog()
    for _ in range(12):
        folders = [
            [
                Shown(rng.choice("uvwxyz"), f"{link}/{file}", f"{link}/{file}")
                for file in rng.sample("123456", 4)
            ]
            for link in rng.sample("abc", rng.randint(0, 3))
        ]
        before = dict(catalog.images)
        at_hand = follow(catalog, folders)
        assert all(catalog.images[name].fingerprint == shown.fingerprint for name, shown in before.items())
        assert {catalog.images[name] for name in at_hand} <= {shown for folder in folders for shown in folder}
        named = Counter(catalog.images[name].fingerprint for name in at_hand)
        assert all(Counter(shown.fingerprint for shown in folder) <= named for folder in folders)
        settled = dict(catalog.images)
        assert (follow(catalog, folders), catalog.images) == (at_hand, settled)
