from dataclasses import replace

import pyogrio
import pytest
import shapely
from rasterio.transform import Affine

from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import read_labels_or_images
from maskloop_core.geo import layers
from maskloop_core.geo.maps import write_maps
from maskloop_core.notes import Notes
from tests.core.formats.files import SQUARE, objects_in, read
from tests.rasters import UTM, write_layer, write_raster
from tests.shapes import CUT_LEAF, RING, SIZE_HW, box, scene

OUTLINE = shapely.box(*SQUARE.box_xyxy)


@pytest.fixture
def field(tmp_path):
    return write_raster(tmp_path / "field.tif", scene(0), **UTM)


@pytest.mark.parametrize("crs", [UTM["crs"], "EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson"])
def test_polygons_land_on_their_pixels_from_any_system(field, suffix, crs):
    shape = (OUTLINE - shapely.box(20, 16, 30, 20)) | shapely.box(60, 60, 70, 70)
    layer = write_layer(field.with_name(f"crowns{suffix}"), [shape], crs, Species=["麦"], height=[2.5])
    mask = (SQUARE - box(20, 16, 30, 20)) | box(60, 60, 70, 70)
    assert (
        objects_in(layer)
        == objects_in(field.parent)
        == (Instance("麦", mask, attributes=(("height", 2.5),)),)
    )


def test_without_an_area_only_a_block_of_neighbours_vouches_for_its_gaps(field):
    centres = [(20 + 20 * column, 20 + 20 * row) for row in range(4) for column in range(5)]
    missed = centres.pop(7)
    (sample,) = read(write_layer(field.with_name("trees.gpkg"), shapely.buffer(shapely.points(centres), 6)))[
        0
    ].samples
    assert (sample.partial, sample.instances[0].label) == (True, "trees")
    assert sample.labelled_area.contains(30, 70)
    assert not any(sample.labelled_area.contains(*xy) for xy in (missed, (120, 40), (150, 110)))


@pytest.mark.parametrize(("name", "layer"), [("crowns.gpkg", "Labelled area"), ("labelled_area.shp", None)])
def test_the_labelled_area_is_a_layer_or_a_file_beside(field, name, layer):
    crowns = write_layer(field.with_name("crowns.gpkg"), [OUTLINE])
    write_layer(field.with_name(name), [shapely.box(-9, -9, 80, 60)], "EPSG:4326", layer)
    (sample,) = read(crowns)[0].samples
    assert (len(sample.instances), sample.partial, sample.labelled_area) == (1, True, box(0, 0, 80, 60))


def test_an_area_over_the_whole_raster_makes_it_complete(field):
    shapes = [OUTLINE, shapely.box(-5, -5, 200, 200)]
    dataset, notes = read(write_layer(field.with_name("a.geojson"), shapes, label=["tree", "labelled_area"]))
    assert (dataset.classes, dataset.samples[0].partial, notes) == (("tree",), False, "")


def test_points_and_layers_of_rectangles_are_prompts(field):
    (point,) = objects_in(write_layer(field.with_name("p.gpkg"), [shapely.Point(30.5, 20.5)]))
    assert (point.point_only, point.mask) == (True, box(30, 20, 31, 21))
    boxes = objects_in(
        write_layer(field.with_name("b.gpkg"), [shapely.box(x, 0, x + 9, 9) for x in range(0, 100, 10)])
    )
    assert [(each.box_only, each.point_only) for each in boxes] == [(True, False)] * 10


def test_what_cannot_be_an_object_is_named_and_is_not_background(field):
    shapes = [
        OUTLINE,
        OUTLINE,
        shapely.box(90, 90, 99, 99),
        shapely.box(900, 0, 909, 9),
        shapely.box(0, 0, 160, 120),
    ]
    dataset, notes = read(
        write_layer(field.with_name("a.gpkg"), shapes, label=["a", "b", None, "a", "labelled area"])
    )
    assert not dataset.samples[0].labelled_area.contains(95, 95)
    assert "without a class (1): a 3" in notes
    assert "outside the images (1): a 4" in notes


def test_the_class_field_is_asked_for_when_unclear(field):
    layer = write_layer(field.with_name("a.gpkg"), [OUTLINE] * 2, crop=["oat", "rye"], code=[1, 2])
    with pytest.raises(MaskloopError, match="--class-field crop, or --class-field none"):
        read(layer)
    classes = [read(layer, class_field=name)[0].classes for name in ("crop", "code", "none")]
    assert classes == [("oat", "rye"), ("1", "2"), ("a",)]


def test_neighbouring_rasters_share_a_layer_but_twins_are_asked_about(field):
    east = UTM | {"transform": Affine(0.02, 0, 500_003.2, 0, -0.02, 5_600_000)}
    write_raster(field.with_name("north-east.tif"), scene(1), **east)
    layer = write_layer(field.with_name("a.gpkg"), [shapely.box(150, 10, 170, 20)])
    halves = [sample.instances[0].mask for sample in read(layer)[0].samples]
    assert halves == [box(150, 10, 160, 20), box(0, 10, 10, 20)]
    write_raster(field.with_name("heights.tif"), scene(2), **UTM)
    with pytest.raises(MaskloopError, match=r"both field\.tif and heights\.tif.*--images"):
        read(layer)
    assert len(objects_in(layer, images=field)) == 1


def test_our_own_map_goes_back_in_with_its_corrections(field):
    guesses = tuple(
        Instance("tree", mask, Provenance.MODEL, 0.5) for mask in (RING, CUT_LEAF, box(5, 90, 20, 110))
    )
    write_maps(Dataset(("tree",), (Sample(field.name, field, SIZE_HW, guesses),)), field.parent / "out")
    file = field.parent / "out/instances.gpkg"
    assert objects_in(file) == objects_in(file.with_suffix(".geojson")) == guesses

    meta, _, geometry, columns = pyogrio.raw.read(file, layer="instances")
    geometry[1] = shapely.to_wkb(shapely.multipolygons(shapely.get_parts(shapely.from_wkb(geometry[1]))[:1]))
    pyogrio.raw.write(
        file, geometry, columns, meta["fields"], layer="instances", geometry_type="Unknown", crs=meta["crs"]
    )
    write_layer(file, [shapely.box(0, 0, 160, 80)], layer="labelled_area")
    checked, redrawn, unchecked = objects_in(file)
    assert (checked, unchecked) == (replace(guesses[0], provenance=Provenance.APPROVED), guesses[2])
    assert (redrawn.provenance, redrawn.score) == (Provenance.DRAWN, None)


def test_plots_or_a_flight_path_beside_a_raster_are_not_its_labels(field):
    write_layer(field.with_name("plots.shp"), [OUTLINE])
    write_layer(field.with_name("flight.geojson"), [shapely.LineString([(0, 0), (9, 9)])])
    (sample,) = read_labels_or_images(field.parent, notes := Notes()).samples
    assert (sample.path, sample.instances, sample.partial) == (field, (), True)
    assert "flight.geojson" in notes.subjects["Left out, not an image or a video"]


def test_a_refusal_names_the_cause(field, monkeypatch):
    with pytest.raises(MaskloopError, match=r"Nothing in far\.gpkg lies on field\.tif"):
        read(write_layer(field.with_name("far.gpkg"), [shapely.box(900, 900, 950, 950)]))
    layer = write_layer(field.with_name("a.shp"), [OUTLINE] * 2)
    layer.with_suffix(".prj").unlink()
    assert "Has no coordinate system" in read(layer)[1]
    field.unlink()
    with pytest.raises(MaskloopError, match="give its GeoTIFF as --images"):
        read(layer)
    monkeypatch.setattr(layers, "MAX_FEATURES", 1)
    with pytest.raises(MaskloopError, match="more than 1 features"):
        read(layer)
    layer.with_suffix(".shx").unlink()
    with pytest.raises(MaskloopError, match=r"keep its \.shx"):
        read(layer)
