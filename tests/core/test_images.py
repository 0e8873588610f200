import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from maskloop_core.errors import UnreadableImageError
from maskloop_core.geometry.mask import Window
from maskloop_core.images import content_digest, find_images, read_rgb, read_size_hw
from maskloop_core.images import reading as images

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def saved(path, image=None, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    (image or Image.fromarray(PIXELS)).save(path, **options)
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_come_upright(tmp_path, suffix, orientation):
    path = saved(tmp_path / f"a{suffix}", orientation=orientation)
    expected = Image.open(saved(tmp_path / f"plain{suffix}")).convert("RGB")
    expected.getexif()[0x0112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(expected))

    assert read_size_hw(path) == expected.shape[:2]
    assert np.array_equal(read_rgb(path), expected)
    assert np.array_equal(read_rgb(path, Window(3, 5, 20, 22)), expected[5:22, 3:20])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.webp", {"orientation": 6}),
        ("a.jpg", {"xmp": b'<rdf:Description tiff:Orientation="6"/>'}),
        ("a.jpg", {"exif": b"Exif\0\0damaged"}),
    ],
)
def test_orientations_that_browsers_ignore_are_ignored(tmp_path, name, options):
    path = saved(tmp_path / name, **options)
    assert read_size_hw(path) == read_rgb(path).shape[:2] == (24, 40)


@pytest.mark.parametrize(
    ("name", "mode", "stored", "shown"),
    [
        ("grey.png", "L", 90, (90, 90, 90)),
        ("bilevel.tif", "1", 1, (255, 255, 255)),
        ("clear.png", "RGBA", (10, 20, 30, 0), (255, 255, 255)),
        ("half-clear.png", "LA", (0, 128), (127, 127, 127)),
        ("palette.png", "P", (10, 20, 30), (10, 20, 30)),
        ("print.jpg", "CMYK", (255, 0, 255, 0), (0, 255, 0)),
        ("print.tif", "CMYK", (255, 0, 255, 0), (0, 255, 0)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, mode, stored, shown):
    rgb = read_rgb(saved(tmp_path / name, Image.new(mode, (8, 6), stored)))
    assert (rgb.shape, rgb.dtype) == ((6, 8, 3), np.uint8)
    assert rgb[3, 3].tolist() == pytest.approx(shown, abs=1)


def test_a_large_jpeg_is_reduced_but_not_below_the_size_asked_for(tmp_path):
    path = saved(tmp_path / "a.jpg", Image.new("RGB", (800, 500)))
    assert read_rgb(path, at_least_px=100).shape == (125, 200, 3)


def test_a_frame_is_decoded_once_for_all_its_tiles_and_again_when_it_changes(tmp_path, monkeypatch):
    decoded, decode = [], images._decode
    monkeypatch.setattr(images, "_decode", lambda path: decoded.append(path) or decode(path))
    path = saved(tmp_path / "a.png")
    for x in range(4):
        assert np.array_equal(read_rgb(path, Window(x, 0, x + 8, 8)), PIXELS[:8, x : x + 8])
    assert len(decoded) == 1

    digest = content_digest(path)
    saved(path, Image.new("RGB", (40, 24)))
    assert not read_rgb(path, Window(0, 0, 8, 8)).any()
    assert content_digest(path) != digest


def test_a_decompression_bomb_is_refused_from_its_header(tmp_path):
    path = saved(tmp_path / "a.png")
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", 12_000, 12_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)
    for read in (read_size_hw, read_rgb):
        with pytest.raises(UnreadableImageError, match="more than 120,000,000 pixels"):
            read(path)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("kept", [None, 0, 0.01, 0.6])
def test_missing_and_truncated_files_are_named(tmp_path, name, kept):
    path = tmp_path / name
    if kept is not None:
        content = saved(path).read_bytes()
        path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UnreadableImageError, match=name):
        read_rgb(path)


def test_hidden_files_and_folders_are_not_images(tmp_path):
    root = tmp_path / ".photos"
    for name in ("b.JPG", "day.1.png/a.tif", "._b.JPG", ".thumbnails/c.jpg", "notes.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    assert find_images(root) == [root / "b.JPG", root / "day.1.png/a.tif"]


def test_photographs_do_not_load_gdal(tmp_path):
    script = (
        "import sys, pathlib, maskloop_core.tiling, maskloop_core.geo.viewable as viewable;"
        "path = pathlib.Path(sys.argv[1]); viewable.read_rgb(path); viewable.read_placement(path);"
        "sys.exit('rasterio' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, saved(tmp_path / "a.jpg")]).returncode == 0
