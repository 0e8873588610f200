import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from maskloop.embeddings import EmbeddingStore
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geometry.mask import Window
from maskloop_core.images.tiles import Tile

ENTRY_BYTES = 100_000


@dataclass
class Copier:
    """An encoder whose "coarse" level is the pixels it was shown."""

    key: str = "copier"
    calls: int = 0
    delay_s: float = 0

    def encode(self, rgb):
        self.calls += 1
        time.sleep(self.delay_s)
        return {"coarse": rgb.astype(np.float16), "fine": np.full(ENTRY_BYTES // 2, rgb.mean(), np.float16)}


@pytest.fixture
def encoder():
    return Copier()


@pytest.fixture
def tiles(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(30)]
    for index, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(index).integers(0, 256, (6, 8, 3), np.uint8)).save(path)
    return [Tile(path) for path in paths]


@pytest.fixture
def open_store(tmp_path):
    def opened(memory_entries=0, disk_entries=100):
        return EmbeddingStore(
            tmp_path / "store",
            memory_bytes=int(memory_entries * ENTRY_BYTES),
            disk_bytes=disk_entries * ENTRY_BYTES,
        )

    return opened


def stored_files(tmp_path):
    return [file for file in (tmp_path / "store").rglob("*") if file.is_file()]


def test_features_survive_a_restart_and_a_rename(open_store, encoder, tiles, tmp_path):
    first = open_store().get(encoder, tiles[0])
    renamed = Tile(tiles[0].image.rename(tmp_path / "香蕉 1.png"))
    assert open_store().has(encoder, renamed)
    np.testing.assert_equal(open_store().get(encoder, renamed), first)
    assert encoder.calls == 1


def test_new_content_or_another_encoder_is_encoded_anew(open_store, encoder, tiles):
    store = open_store(memory_entries=5)
    store.get(encoder, tiles[0])
    assert not store.has(Copier("other"), tiles[0])
    shutil.copy(tiles[1].image, tiles[0].image)
    np.testing.assert_equal(store.get(encoder, tiles[0])["coarse"], tiles[1].read())


def test_a_tile_is_cut_then_flipped_then_transposed(open_store, encoder, tiles):
    store, whole, path = open_store(), tiles[0].read(), tiles[0].image
    for tile, expected in {
        Tile(path): whole,
        Tile(path, flip_y=True): whole[::-1],
        Tile(path, Window(1, 2, 6, 5)): whole[2:5, 1:6],
        Tile(path, Window(1, 2, 6, 5), flip_x=True, transpose=True): whole[2:5, 5:0:-1].swapaxes(0, 1),
    }.items():
        np.testing.assert_equal(store.get(encoder, tile)["coarse"], expected)


def test_one_level_is_read_without_the_others(open_store, encoder, tiles, tmp_path):
    open_store().get(encoder, tiles[0])
    next((tmp_path / "store").rglob("*-fine.npz")).unlink()
    store = open_store(memory_entries=5)
    assert list(store.get(encoder, tiles[0], ["coarse"])) == ["coarse"]
    assert (encoder.calls, store.has(encoder, tiles[0])) == (1, False)
    assert list(store.get(encoder, tiles[0])) == ["coarse", "fine"]


def test_concurrent_requests_encode_once(open_store, tiles):
    store, slow = open_store(memory_entries=5), Copier(delay_s=0.05)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda tile: store.get(slow, tile), tiles[:2] * 4))
    assert slow.calls == 2


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_file_never_gives_wrong_features(open_store, encoder, tiles, tmp_path, seed):
    expected, rng = open_store().get(encoder, tiles[0]), np.random.default_rng(seed)
    file = sorted(stored_files(tmp_path))[seed % 3]
    content = bytearray(file.read_bytes())
    spot = rng.integers(len(content))
    content[spot] ^= 0x10
    file.write_bytes(content[:spot] if seed % 2 else content)
    np.testing.assert_equal(open_store().get(encoder, tiles[0]), expected)
    calls = encoder.calls
    open_store().get(encoder, tiles[0])
    assert encoder.calls == calls


def test_memory_keeps_the_most_recent_within_its_budget(open_store, encoder, tiles):
    store = open_store(memory_entries=2.5, disk_entries=0)
    for index in (0, 1, 0, 2):
        store.get(encoder, tiles[index])
    assert [store.has(encoder, tile) for tile in tiles[:3]] == [True, False, True]


@pytest.mark.parametrize("labelled", [3, 25])
def test_the_disk_keeps_labelled_and_recent_images(open_store, encoder, tiles, tmp_path, labelled):
    store = open_store(disk_entries=12)
    store.mark_labelled(tiles[:labelled])
    for tile in tiles:
        store.get(encoder, tile)
        for file in stored_files(tmp_path):  # a file system's clock can be too coarse to order them
            os.utime(file, (file.stat().st_mtime - 1,) * 2)
    assert sum(file.stat().st_size for file in stored_files(tmp_path)) <= 12 * ENTRY_BYTES
    assert all(store.has(encoder, tile) for tile in tiles[labelled - 3 : labelled] + tiles[-2:])
    assert not store.has(encoder, tiles[3])


def test_a_full_disk_costs_only_the_caching(open_store, encoder, tiles, tmp_path, monkeypatch):
    def fill_up(file, **_):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_up)
    np.testing.assert_equal(open_store().get(encoder, tiles[0])["coarse"], tiles[0].read())
    assert stored_files(tmp_path) == []


def test_preparing_goes_on_past_unreadable_images(open_store, encoder, tiles):
    tiles[1].image.write_text("not an image")
    tiles[2].image.unlink()
    store, reports = open_store(), []
    store.get(encoder, tiles[0])
    unreadable = store.prepare(encoder, tiles[:5] * 2, lambda *report: reports.append(report))
    assert list(unreadable) == tiles[1:3]
    assert [store.has(encoder, tile) for tile in tiles[:5]] == [True, False, False, True, True]
    assert (encoder.calls, reports[-1]) == (3, ("Encoding images", 4, 4))
    with pytest.raises(UnreadableImageError, match=r"1\.png"):
        store.get(encoder, tiles[1])
