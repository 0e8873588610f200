import numpy as np
import pytest
import rasterio
from PIL import Image

from maskloop_core.dataset import Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.geo.bands import parse_bands
from maskloop_core.geo.placement import read_placement
from maskloop_core.geo.viewable import viewable_images, viewable_samples
from maskloop_core.geometry.mask import Window
from maskloop_core.images import as_raster, content_digest, read_rgb, read_size_hw
from tests.rasters import UTM, disc, paint, write_raster

RAMP = np.broadcast_to(np.linspace(0, 1, 400)[None, :, None], (60, 400, 3))


@pytest.mark.parametrize(
    ("dtype", "top", "nodata"),
    [("uint16", 4095, 65535), ("int16", 10_000, -9999), ("float32", 0.4, np.nan), ("float32", 1, -3.4e38)],
)
def test_one_stretch_serves_every_window_and_ignores_no_data(tmp_path, dtype, top, nodata):
    pixels = (RAMP * top).astype(dtype)
    pixels[40:] = nodata
    path = write_raster(tmp_path / "a.tif", pixels, nodata=nodata, **UTM)
    whole = read_rgb(path)

    assert np.abs(whole[:40] - RAMP[:40] * 255).max() < 3
    assert not whole[40:].any()
    assert as_raster(path).data_share == pytest.approx(40 / 60, abs=0.01)
    assert np.array_equal(read_rgb(path, Window(300, 10, 340, 50)), whole[10:50, 300:340])


def test_eight_bits_are_shown_as_they_are_and_alpha_hides(tmp_path):
    pixels = np.full((4, 4, 4), (0, 90, 30, 255), np.uint8)
    pixels[0, :, 3] = 0
    rgb = read_rgb(write_raster(tmp_path / "a.tif", pixels, **UTM))
    assert rgb[:2, 0].tolist() == [[0, 0, 0], [0, 90, 30]]


def test_bands_are_found_by_name_or_chosen(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.full((4, 4, 5), (1, 2, 3, 4, 5), np.uint8), **UTM)
    with rasterio.open(path, "r+") as file:
        file.descriptions = ("Blue", "Green", "Red", "Red edge", "NIR")
    digests = set()
    for bands, shown in [("", [3, 2, 1]), ("5, 3, 2", [5, 3, 2]), ("4", [4, 4, 4])]:
        assert read_rgb(path, bands=parse_bands(bands))[0, 0].tolist() == shown
        digests.add(content_digest(path, parse_bands(bands)))
    assert len(digests) == 3


@pytest.mark.parametrize(("bands", "cause"), [("6", "no band 6"), ("0,1,2", "no choice"), ("1,2", "three")])
def test_a_wrong_choice_of_bands_is_explained(tmp_path, bands, cause):
    with pytest.raises(MaskloopError, match=cause):
        read_rgb(
            write_raster(tmp_path / "a.tif", np.ones((4, 4, 5), np.uint8), **UTM), bands=parse_bands(bands)
        )


def test_a_huge_raster_is_read_by_window_and_never_whole(tmp_path):
    path = tmp_path / "a.tif"
    layout = {"dtype": "uint8", "tiled": True, "sparse_ok": True}
    with rasterio.open(path, "w", "GTiff", 40_000, 30_000, 3, **layout, **UTM) as file:
        file.write(np.full((3, 10, 10), 7, np.uint8), window=((20_000, 20_010), (100, 110)))

    assert read_size_hw(path) == (30_000, 40_000)
    assert read_rgb(path, Window(95, 19_995, 115, 20_015)).sum() == 7 * 300
    with pytest.raises(UnreadableImageError, match="too many to take in at once"):
        read_rgb(path)


def test_tiles_share_out_pixels_and_labels_and_skip_no_data(tmp_path):
    plant = disc(1000, 100, 30)
    rgb = paint((300, 3000), [plant])
    rgb[:, 2000:] = 0
    path = write_raster(tmp_path / "field.tif", rgb, nodata=0, **UTM)

    tiles = viewable_samples(Sample("june/field.tif", path, (300, 3000), (plant,)), tmp_path / "tiles")

    assert [tile.name for tile in tiles] == [f"june/field_y000000_x00{x}000.jpg" for x in (0, 1)]
    assert sum(part.mask.area for tile in tiles for part in tile.instances) == plant.mask.area
    for tile in tiles:
        window = read_placement(tile.path).window
        assert np.abs(read_rgb(tile.path).astype(int) - rgb[window.slices]).mean() < 2


def test_a_photograph_in_a_tiff_stays_one_image(tmp_path):
    Image.new("RGB", (1500, 40), "red").save(tmp_path / "a.tif")
    (jpeg,) = viewable_images(tmp_path / "a.tif", tmp_path / "tiles")
    assert (Image.open(jpeg).format, read_size_hw(jpeg), read_placement(jpeg)) == ("JPEG", (40, 1500), None)
    assert viewable_images(jpeg, tmp_path / "tiles") == [jpeg]


def test_a_tile_that_was_scaled_has_no_georeference(tmp_path):
    (tile,) = viewable_images(write_raster(tmp_path / "a.tif", paint((60, 60), []), **UTM), tmp_path)
    Image.open(tile).resize((30, 30)).save(tmp_path / "small.jpg")
    assert read_placement(tile)
    assert read_placement(tmp_path / "small.jpg") is None


def test_an_empty_raster_is_refused(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.zeros((9, 9, 3), np.uint16), nodata=0, **UTM)
    with pytest.raises(MaskloopError, match="nothing but no-data"):
        viewable_images(path, tmp_path)
