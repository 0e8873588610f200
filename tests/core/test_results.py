from dataclasses import replace

import numpy as np
import pyogrio
import pytest
from PIL import Image

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.geo.mosaic import mosaics
from maskloop_core.geo.placement import read_placement
from maskloop_core.geo.viewable import viewable_samples
from maskloop_core.images import read_rgb
from maskloop_core.notes import Notes
from maskloop_core.reports.results import Outputs, write_results
from maskloop_core.reports.tallies import tally_tiles
from tests.rasters import UTM, disc, paint, read_table, write_raster
from tests.shapes import make_sample

PLANTS = (disc(100, 100, 20), disc(550, 550, 30), disc(552, 200, 25))


def field(folder, size_hw=(1100, 1100), plants=PLANTS):
    path = write_raster(folder / "field.tif", paint(size_hw, plants), **UTM)
    return Sample(path.name, path, size_hw, plants)


def test_tables_and_maps_hold_the_same_objects_however_the_raster_was_cut(tmp_path):
    samples = (
        make_sample(tmp_path, "photo.jpg", disc(50, 50, 9)),
        *viewable_samples(field(tmp_path), tmp_path),
    )
    write_results(Dataset(("plant",), samples), tmp_path, Outputs(), Notes())

    rows = read_table(tmp_path / "measurements.csv")
    assert [(row["id"], row["image"]) for row in rows] == [
        ("1", "photo.jpg"),
        *((id, "field.tif") for id in "234"),
    ]
    assert sorted(int(row["area_px"]) for row in rows[1:]) == sorted(plant.mask.area for plant in PLANTS)
    assert [float(row["mean_green"]) for row in rows[1:]] == pytest.approx([170] * 3, abs=1)
    assert [row["count"] for row in read_table(tmp_path / "summary.csv")] == ["1", "3"]
    for name in ("instances.gpkg", "instances.geojson"):
        meta, _, _, columns = pyogrio.raw.read(tmp_path / name)
        fields = dict(zip(meta["fields"], columns, strict=True))
        assert fields.keys() >= rows[0].keys()
        for column in ("id", "area_m2", "perimeter_m", "mean_red", "touches_edge", "latitude"):
            assert fields[column].tolist() == [float(row[column]) for row in rows[1:]]
    assert sorted(path.name for path in (tmp_path / "overlays").iterdir()) == ["field.jpg", "photo.jpg"]


def test_tiles_are_written_back_onto_their_rasters_grid(tmp_path):
    whole = field(tmp_path)
    (mosaic,) = mosaics(viewable_samples(whole, tmp_path)[1:])
    mosaic.write_raster(tmp_path / "again.tif")
    again = read_rgb(tmp_path / "again.tif").astype(int)
    assert np.abs(again - read_rgb(whole.path))[550:].mean() < 2
    assert not again[:550, :550].any()
    assert (
        read_placement(tmp_path / "again.tif").source.transform == read_placement(whole.path).source.transform
    )


def test_a_large_raster_gets_an_overview_and_sheets_where_it_holds_objects(tmp_path):
    sample = field(tmp_path, (300, 7000), (disc(100, 100, 9), disc(6900, 100, 9)))
    write_results(Dataset(("plant",), (sample,)), tmp_path, Outputs(), Notes())
    pictures = {path.name: Image.open(path).width for path in (tmp_path / "overlays").rglob("*.jpg")}
    assert pictures == {"field.jpg": 2400, "y000000_x000000.jpg": 1750, "y000000_x005250.jpg": 1750}


def test_attributes_become_columns_and_never_replace_a_measurement(tmp_path):
    plants = (
        replace(PLANTS[0], attributes=(("stage", "seedling"), ("leaves", 4), ("id", "A7"))),
        replace(PLANTS[1], attributes=(("stage", 2),)),
    )
    write_results(Dataset(("plant",), (field(tmp_path, plants=plants),)), tmp_path, Outputs(), Notes())
    first, second = read_table(tmp_path / "measurements.csv")
    assert (first["id"], first["attribute_id"], first["leaves"], second["leaves"]) == ("1", "A7", "4", "")
    _, _, _, (stages,) = pyogrio.raw.read(tmp_path / "instances.gpkg", columns=["stage"])
    assert stages.tolist() == ["seedling", "2"]


def test_tiles_count_an_object_on_their_seam_once_between_them(tmp_path):
    tiles = viewable_samples(field(tmp_path), tmp_path)
    results = write_results(Dataset(("plant",), tuple(tiles)), tmp_path, Outputs(overlays=False), Notes())
    tallies = tally_tiles(results.measured[0])
    for tile in tiles:
        found, drawn = (
            tallies[tile.name].figures(["plant"], by, in_m2=False) for by in (None, tile.instances)
        )
        assert found.tolist() == drawn.tolist()
    total = sum(tally.figures(["plant"], None, in_m2=True) for tally in tallies.values())
    assert total[0] == pytest.approx([3, sum(plant.mask.area for plant in PLANTS) * 0.02**2], rel=1e-3)
    missed_by_the_model = [disc(545, 400, 4), disc(300, 400, 4)]
    assert tallies[tiles[0].name].figures(["plant"], missed_by_the_model, in_m2=False)[0, 0] == 1.5


def test_a_point_is_counted_and_placed_but_has_no_size(tmp_path):
    point, notes = replace(disc(50, 50, 0), box_only=True), Notes()
    write_results(
        Dataset(("plant",), (field(tmp_path, plants=(point,)),)), tmp_path, Outputs(overlays=False), notes
    )
    (row,) = read_table(tmp_path / "measurements.csv")
    assert (row["area_px"], row["area_m2"], row["centre_x"]) == ("", "", "50.5")
    assert "a point is only counted" in notes.summary()[0]


def test_labels_on_a_truncated_photograph_are_still_measured(tmp_path):
    sample, notes = make_sample(tmp_path, "cut.jpg", disc(50, 50, 9)), Notes()
    sample.path.write_bytes(sample.path.read_bytes()[:1000])
    write_results(Dataset(("plant",), (sample,)), tmp_path, Outputs(), notes)
    (row,) = read_table(tmp_path / "measurements.csv")
    assert (int(row["area_px"]), row["mean_red"]) == (sample.instances[0].mask.area, "")
    assert "cut.jpg" in notes.summary()[0]
