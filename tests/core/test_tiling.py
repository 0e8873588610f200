import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from rasterio.transform import Affine

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling import Tiling, cut_instances, grid, merge_tiles, predict_tiled
from tests.rasters import UTM, disc, paint, write_raster

LEFT, RIGHT = Window(0, 0, 400, 400), Window(300, 0, 700, 400)


def box(*xyxy, label="plant"):
    return Instance(label, Mask.filled(Window(*xyxy)))


def masks(instances):
    return sorted((instance.mask for instance in instances), key=lambda mask: mask.box_xyxy)


def labelled(size_hw, *instances, path=Path("unread.jpg")):
    return Dataset(("plant",), (Sample(path.name, path, size_hw, instances),))


def field(size_hw, seed):
    rng = np.random.default_rng(seed)
    centres = rng.integers(20, np.subtract(size_hw[::-1], 20), (size_hw[0] * size_hw[1] // 8000, 2))
    plants = [disc(x, y, int(rng.integers(8, 16))) for x, y in centres.tolist()]
    return paint(size_hw, plants, seed), plants


@pytest.mark.parametrize("size_hw", [(1, 1), (100, 100), (101, 350), (60, 999)])
def test_the_grid_covers_the_image_with_equal_overlapping_tiles(size_hw):
    tiles = grid(size_hw, (100, 100))
    covered = np.zeros(size_hw, bool)
    for tile in tiles:
        covered[tile.slices] = True
        assert covered[tile.slices].shape == (min(100, size_hw[0]), min(100, size_hw[1]))
    assert covered.all()
    assert (np.diff(sorted({tile.x0 for tile in tiles})) <= 75).all()


def test_cutting_moves_instances_into_the_window_and_drops_slivers():
    inside, half, sliver = box(310, 0, 315, 5), box(280, 10, 320, 30), box(200, 50, 301, 60)
    kept = cut_instances([inside, half, sliver, box(0, 0, 9, 9)], RIGHT)
    assert kept == (box(10, 0, 15, 5), box(0, 10, 20, 30))


@pytest.mark.parametrize("seed", range(8))
def test_a_perfect_model_gives_back_every_object_once(seed):
    rng = np.random.default_rng(seed)
    size_hw = tuple(rng.integers(700, 1000, 2).tolist())
    plants = []
    for radius in [190, 110, *rng.integers(3, 60, 60).tolist()]:
        plant = disc(*rng.integers(radius, np.subtract(size_hw[::-1], radius + 1)).tolist(), radius)
        if not any(plant.mask.overlap(other.mask) for other in plants):
            plants.append(plant)

    found = predict_tiled(grid(size_hw, (200, 200)), lambda window: cut_instances(plants, window))

    assert len(found) == len(plants)
    assert all(max(plant.mask.iou(other.mask) for other in found) > 0.99 for plant in plants)


@pytest.mark.parametrize("radius", [10, 50, 120])
def test_a_plant_on_the_corner_of_four_tiles_is_one_instance(radius):
    plant = disc(350, 350, radius, score=0.9)
    assert predict_tiled(grid((700, 700), (400, 400)), lambda tile: cut_instances([plant], tile)) == [plant]


def test_nothing_found_is_nothing_merged():
    assert merge_tiles({}) == merge_tiles({LEFT: [], RIGHT: []}) == []


def test_touching_and_nested_objects_stay_apart():
    objects = [box(200, 0, 500, 100), box(200, 100, 500, 200), box(340, 20, 360, 40, label="lesion")]
    assert masks(predict_tiled([LEFT, RIGHT], lambda tile: cut_instances(objects, tile))) == masks(objects)


def test_a_fork_that_one_tile_sees_as_two_pieces_is_one_object():
    prongs = [box(0, 0, 300, 20), box(0, 80, 300, 100)]
    fork = box(100, 0, 120, 100).mask | box(100, 0, 400, 20).mask | box(100, 80, 400, 100).mask
    (merged,) = merge_tiles({LEFT: [Instance("plant", fork)], RIGHT: prongs})
    assert merged.mask.box_xyxy == (100, 0, 600, 100)


def test_the_tile_with_the_better_view_decides():
    seen_well, misread, imagined = box(310, 0, 330, 20), box(10, 0, 30, 20, label="weed"), box(8, 99, 20, 120)
    assert merge_tiles({LEFT: [seen_well], RIGHT: [misread, imagined]}) == [seen_well]


def test_an_object_that_each_tile_leaves_to_the_other_is_kept():
    assert len(merge_tiles({LEFT: [box(342, 0, 362, 20)], RIGHT: [box(38, 0, 58, 20)]})) == 1


@pytest.mark.parametrize(
    ("size_hw", "lengths", "input_px", "tile_px"),
    [
        ((640, 640), [], 1024, None),
        ((640, 640), [12], 320, None),
        ((3648, 5472), [24], 1024, 1024),
        ((3648, 5472), [24], 320, 320),
        ((3648, 5472), [100], 1024, 2048),
        ((3648, 5472), [1500], 1024, None),
        ((2560, 2560), [140], 320, None),
    ],
)
def test_the_scale_follows_from_the_labelled_objects(size_hw, lengths, input_px, tile_px):
    tiling = Tiling.choose(labelled(size_hw, *(box(0, 0, n, n) for n in lengths)), input_px)
    expected = grid(size_hw, (tile_px, tile_px)) if tile_px else [Window.whole(size_hw)]
    assert tiling.windows(size_hw, Path("unread.jpg")) == expected
    assert Tiling.from_json(json.loads(json.dumps(tiling.to_json()))) == tiling


def test_a_leaf_is_not_cut_up_for_the_sake_of_its_lesions():
    leaf = labelled((3000, 4000), box(0, 0, 3000, 900, label="leaf"), *[box(0, 0, 30, 30)] * 20)
    assert len(Tiling.choose(leaf, 1024).windows((3000, 4000), Path("unread.jpg"))) == 1


def test_a_wider_frame_is_cut_but_the_same_view_with_more_pixels_is_not(tmp_path):
    rgb, plants = field((400, 400), seed=1)
    Image.fromarray(rgb).save(tmp_path / "cut.png")
    tiling = Tiling.choose(labelled((400, 400), *plants, path=tmp_path / "cut.png"), 1024)
    frame, close_up = field((1600, 1600), seed=2)[0], cv2.resize(field((400, 400), seed=3)[0], (1600, 1600))

    assert tiling.windows((1600, 1600), frame) == grid((1600, 1600), (400, 400))
    assert tiling.windows((1600, 1600), close_up) == [Window(0, 0, 1600, 1600)]


@pytest.mark.parametrize(("margin", "nodata"), [(7, 7), (0, None), (255, None)])
def test_windows_without_data_are_skipped(tmp_path, margin, nodata):
    pixels = np.full((300, 5000, 3), margin, np.uint8)
    pixels[:, 4000:4100] = 99
    path = write_raster(tmp_path / "a.tif", pixels, nodata=nodata, **UTM)
    expected = [tile for tile in grid((300, 5000), (300, 300)) if 99 in pixels[tile.slices]]
    assert Tiling((300, 300), 420).windows((300, 5000), path) == expected


def test_tiles_cover_the_same_ground_in_a_flight_at_another_height(tmp_path):
    rgb, plants = field((400, 400), seed=1)
    low = write_raster(tmp_path / "low.tif", rgb, **UTM)
    high = write_raster(
        tmp_path / "high.tif", rgb, crs=UTM["crs"], transform=UTM["transform"] @ Affine.scale(2)
    )
    tiling = Tiling.choose(labelled((400, 400), *plants, path=low), 1024)
    assert tiling.windows((400, 400), high) == grid((400, 400), (200, 200))


def test_a_model_is_shown_the_bands_that_it_learned_from_unless_others_are_chosen(tmp_path):
    five = write_raster(tmp_path / "five.tif", np.ones((50, 50, 5), np.uint16), **UTM)
    three = write_raster(tmp_path / "three.tif", np.ones((50, 50, 3), np.uint8), **UTM)
    tiling = Tiling((50, 50), 70, bands=(5, 3, 2))
    assert tiling.bands_for(five) == (5, 3, 2)
    assert tiling.bands_for(five, (4,)) == (4,)
    assert tiling.bands_for(three) == ()
