import cv2
import numpy as np
import pytest
import rasterio

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.shape import perimeter, rotated_rectangle
from maskloop_core.notes import Notes
from maskloop_core.reports.measurements import measure, visible_areas
from maskloop_core.reports.results import Outputs, write_results
from maskloop_core.reports.units import Units
from tests.rasters import disc, read_table


def block(label, *box):
    return Instance(label, Mask.filled(Window(*box)))


def tables(folder, samples, resolution_m=None):
    write_results(Dataset(("leaf", "=spot"), tuple(samples)), folder, Outputs(Units(resolution_m)), Notes())
    return [read_table(folder / f"{name}.csv") for name in ("measurements", "summary")]


@pytest.mark.parametrize(
    ("box", "expected"), [((3, 4, 4, 5), (3.5, 4.5, 1, 1)), ((2, 0, 6, 10), (4, 5, 10, 4))]
)
def test_an_upright_rectangle_measures_its_own_pixels(box, expected):
    assert rotated_rectangle(Mask.filled(Window(*box))) == pytest.approx(expected)


@pytest.mark.parametrize("degrees", [10, 45, 117])
def test_length_and_width_do_not_depend_on_the_angle(degrees):
    corners = cv2.boxPoints(((200, 200), (300, 60), degrees)).round().astype(np.int32)
    mask = Mask.from_array(cv2.fillPoly(np.zeros((400, 400), np.uint8), [corners], 1))
    assert rotated_rectangle(mask)[2:] == pytest.approx((300, 60), abs=4)


@pytest.mark.parametrize("radius", [15, 30, 200])
def test_a_perimeter_follows_the_outline_and_not_the_stairs_of_its_pixels(radius):
    mask = disc(300, 300, radius).mask
    assert perimeter(mask) == pytest.approx(2 * np.sqrt(np.pi * mask.area), rel=0.04)
    assert perimeter(Mask.filled(Window(0, 0, radius, 10))) == 2 * radius + 20


def test_sizes_hold_where_pixels_are_not_square():
    mask, axes = Mask.filled(Window(10, 10, 40, 30)), np.diag([0.01, 0.02])
    assert rotated_rectangle(mask, axes) == pytest.approx((25, 20, 0.4, 0.3))
    assert perimeter(mask, axes) == pytest.approx(1.4, rel=0.01)


def test_an_array_gives_mean_colours_and_what_touches_its_edge(tmp_path):
    rgb = np.zeros((30, 40, 3), np.uint8)
    rgb[5:15, 5:10] = 200, 100, 50
    sample = Sample(
        "a", tmp_path / "a", (30, 40), (block("leaf", 5, 5, 15, 15), block("leaf", 30, 9, 39, 20))
    )
    inner, outer = measure(sample, rgb=rgb)
    assert (inner["mean_red"], inner["mean_green"], inner["mean_blue"]) == (100, 50, 25)
    assert (inner["touches_edge"], outer["touches_edge"]) == (False, True)


def test_areas_far_apart_and_across_blocks_need_no_frame_sized_array():
    instances = [block("a", 2000, 2000, 2100, 2100), block("a", 900_000, 900_000, 900_010, 900_010)]
    assert visible_areas(instances, ("a", "b")) == [10_100, 0]


def test_the_summary_counts_a_pixel_once_and_keeps_images_apart(tmp_path):
    instances = block("leaf", 0, 0, 10, 10), block("leaf", 5, 0, 20, 10), block("=spot", 0, 0, 5, 10)
    samples = (
        Sample("one", tmp_path / "one", (20, 40), instances),
        Sample("bare", tmp_path / "bare", (20, 40)),
    )
    measurements, summary = tables(tmp_path, samples, resolution_m=0.1)

    assert [(row["area_px"], row["area_m2"], row["length_m"]) for row in measurements] == [
        ("100", "1.0", "1.0"),
        ("150", "1.5", "1.5"),
        ("50", "0.5", "1.0"),
    ]
    assert [list(row.values())[:7] for row in summary] == [
        ["one", "leaf", "2", "150", "1.5", "0.1875", "0.75"],
        ["one", "'=spot", "1", "50", "0.5", "0.0625", "0.25"],
        ["bare", "leaf", "0", "0", "0.0", "0.0", ""],
        ["bare", "'=spot", "0", "0", "0.0", "0.0", ""],
    ]


def test_a_geotiff_gives_its_own_resolution_and_its_margins_are_no_part_of_the_cover(tmp_path):
    pixels = np.zeros((3, 40, 40), np.uint8)
    pixels[:, :20] = 90
    transform = rasterio.Affine(0.05, 0, 500_000, 0, -0.05, 5_600_000)
    with rasterio.open(
        tmp_path / "field.tif", "w", "GTiff", 40, 40, 3, "EPSG:32632", transform, "uint8", nodata=0
    ) as file:
        file.write(pixels)
    leaves = block("leaf", 4, 4, 36, 9), block("leaf", 5, 12, 35, 20)
    rows, summary = tables(tmp_path, [Sample("field", tmp_path / "field.tif", (40, 40), leaves)])
    assert [row["touches_edge"] for row in rows] == ["0", "1"]
    assert (float(summary[0]["area_m2"]), float(summary[0]["cover"])) == pytest.approx((1, 0.5), rel=0.002)
