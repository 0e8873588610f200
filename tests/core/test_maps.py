import csv
import json
import math
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import features, warp
from rasterio.transform import Affine

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.maps import write_maps
from maskloop_core.geo.placement import ground_resolution_m
from maskloop_core.geo.plots import read_plots
from maskloop_core.geo.viewable import viewable_samples
from maskloop_core.geometry.mask import Mask, Window
from tests.rasters import UTM, disc, write_raster

SIZE_HW = (1100, 1100)
RING = Mask.from_array(disc(550, 550, 40).mask.to_array(SIZE_HW) & ~disc(550, 550, 9).mask.to_array(SIZE_HW))
PLANT = Instance("=räps", RING | disc(500, 500, 4).mask, score=0.75)
# The system, the transform, and a pixel's square metres. At 60° a degree is 55,800 m by 111,412 m.
PLACES = {
    "utm": (UTM["crs"], UTM["transform"], 0.02**2 / 0.9996**2),
    "rotated": (UTM["crs"], UTM["transform"] @ Affine.rotation(30), 0.02**2 / 0.9996**2),
    "degrees": ("EPSG:4326", Affine(1e-7, 0, 10, 0, -1e-7, 60), 55_800 * 111_412 * 1e-14),
    "mercator": ("EPSG:3857", Affine(0.1, 0, 0, 0, -0.1, 8_399_738), 0.01 * 55_800 * 55_706 / 111_319.5**2),
    "feet": ("EPSG:2227", Affine(0.1, 0, 6_561_667, 0, -0.1, 1_846_000), 0.03048**2),
}


def mosaic(folder, instances, **place):
    path = write_raster(folder / "field.tif", np.full((*SIZE_HW, 1), 99, np.uint8), **(place or UTM))
    return Sample(path.name, path, SIZE_HW, tuple(instances))


def plots_file(folder, plots, crs="EPSG:4326"):
    """Write {name: a shape in pixels} as GeoJSON that names no coordinate system."""
    collection = {"type": "FeatureCollection", "features": []}
    for name, shape in plots.items():
        placed = shapely.affinity.affine_transform(shape, UTM["transform"].to_shapely())
        geometry = warp.transform_geom(UTM["crs"], crs, placed)
        collection["features"].append({"type": "Feature", "properties": {"Plot": name}, "geometry": geometry})
    (folder / "plots.geojson").write_text(json.dumps(collection))
    return folder / "plots.geojson"


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("in_tiles", [False, True])
def test_outlines_land_on_their_pixels_with_their_ground_area(tmp_path, place, in_tiles):
    crs, transform, pixel_m2 = PLACES[place]
    samples = [mosaic(tmp_path, [PLANT], crs=crs, transform=transform)]
    assert ground_resolution_m(samples[0].path) == pytest.approx(math.sqrt(pixel_m2), rel=1e-3)
    if in_tiles:
        tiles = viewable_samples(samples[0], tmp_path)
        samples = [
            replace(tile, path=tile.path.rename(tmp_path / f"{n}.jpg")) for n, tile in enumerate(tiles)
        ]
        assert [len(tile.instances) for tile in tiles] == [1, 1, 1, 1]

    written = write_maps(Dataset((PLANT.label,), tuple(samples)), tmp_path / "out")

    for path, file_crs in zip(written, ["EPSG:4326", crs], strict=True):
        meta, _, (geometry,), columns = pyogrio.raw.read(path)
        shape = shapely.from_wkb(geometry)
        drawn = features.rasterize([warp.transform_geom(file_crs, crs, shape)], SIZE_HW, transform=transform)
        assert (meta["crs"], shape.is_valid) == (file_crs, True)
        assert Mask.from_array(drawn) == PLANT.mask
        fields = dict(zip(meta["fields"], (column[0] for column in columns), strict=True))
        assert fields == fields | {
            "id": 1,
            "class": PLANT.label,
            "score": 0.75,
            "area_m2": pytest.approx(PLANT.mask.area * pixel_m2, rel=1e-3),
            "provenance": "drawn",
            "raster": "field.tif",
        }


def test_a_raster_without_plants_gives_empty_maps_and_a_photograph_none(tmp_path):
    written = write_maps(Dataset(("plant",), (mosaic(tmp_path, []),)), tmp_path)
    assert [pyogrio.read_info(path)["features"] for path in written] == [0, 0]
    assert write_maps(Dataset(("plant",), (mosaic(tmp_path, [PLANT], crs=None),)), tmp_path) == []


def test_plots_count_each_plant_once_and_share_out_its_area(tmp_path):
    on_the_border = Instance("plant", Mask.filled(Window(490, 100, 510, 110)))
    twins = [Instance("plant", Mask.filled(Window(x, 0, x + 10, 10))) for x in (10, 15)]
    dataset = Dataset(("plant", "weed"), (mosaic(tmp_path, [on_the_border, *twins]),))
    plots = {
        "=A1": shapely.box(0, 0, 500, 1000),
        "B": shapely.box(500, 0, 1700, 1000),
        "elsewhere": shapely.box(5000, 0, 5100, 100),
    }

    table = write_maps(dataset, tmp_path, read_plots(plots_file(tmp_path, plots)))[-1]

    rows = list(csv.reader(table.read_text().splitlines()))[1:]
    assert [row[1:4] for row in rows] == [
        ["'=A1", "plant", "2"],
        ["'=A1", "weed", "0"],
        ["B", "plant", "1"],
        ["B", "weed", "0"],
    ]
    assert list(map(float, rows[0][4:])) == pytest.approx([0.1, 200, 0.0005, 1], rel=2e-3)
    assert list(map(float, rows[2][4:])) == pytest.approx([0.04, 480, 0.04 / 480, 0.5], rel=2e-3)


@pytest.mark.parametrize(
    ("plots", "crs", "cause"),
    [
        ({}, "EPSG:4326", "holds no plots"),
        ({"stake": shapely.Point(1, 1)}, "EPSG:4326", "'stake' in plots.geojson is not a polygon"),
        ({"A": shapely.box(0, 0, 9, 9)}, UTM["crs"], "not in degrees"),
        ({"A": shapely.box(-99, 0, -90, 9)}, "EPSG:4326", "No plot lies on"),
    ],
)
def test_unusable_plots_are_explained(tmp_path, plots, crs, cause):
    dataset = Dataset(("plant",), (mosaic(tmp_path, []),))
    with pytest.raises(MaskloopError, match=cause):
        write_maps(dataset, tmp_path, read_plots(plots_file(tmp_path, plots, crs)))
