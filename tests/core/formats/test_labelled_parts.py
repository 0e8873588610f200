import numpy as np
import pytest

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.formats import FORMATS, read_dataset, write_coco_file, write_dataset
from maskloop_core.geo.placement import read_placement
from maskloop_core.images import read_rgb
from maskloop_core.notes import Notes
from tests.rasters import UTM, write_raster
from tests.shapes import IN_CORNER, RING, box, disc, make_sample, scene

OBJECTS = Instance("tree", RING), Instance("tree", IN_CORNER)


def partly_labelled(folder, area):
    return Dataset(("tree",), (make_sample(folder, "a.png", *OBJECTS, partial=True, labelled_area=area),))


def test_a_coco_file_keeps_the_area(tmp_path):
    dataset = partly_labelled(tmp_path, disc(40, 40, 38))
    write_coco_file(dataset, tmp_path / "a.json")
    assert read_dataset(tmp_path / "a.json") == dataset


@pytest.mark.parametrize("format", FORMATS)
def test_a_training_folder_holds_the_labelled_part_and_nothing_else(tmp_path, format):
    area, notes = disc(40, 40, 38), Notes()
    write_dataset(partly_labelled(tmp_path, area), format, tmp_path / "out", notes=notes)
    (part,) = read_dataset(tmp_path / "out").samples
    assert (part.size_hw, part.labelled_area) == ((77, 77), area.shifted(-2, -2))
    assert part.instances == (Instance("tree", RING.shifted(-2, -2)),)
    expected = scene(0)[area.box_xyxy.slices] * area.crop()[..., None]
    assert np.abs(read_rgb(part.path).astype(int) - expected).mean() < 3
    assert "Left out, objects outside the labelled area (1): 1 in a.png" in notes.summary()


def test_distant_areas_become_complete_images_that_know_their_place(tmp_path):
    raster = write_raster(tmp_path / "field.tif", scene(0, (120, 1600)), **UTM)
    area = box(0, 0, 100, 100) | box(1400, 10, 1500, 90)
    sample = Sample(raster.name, raster, (120, 1600), OBJECTS[:1], partial=True, labelled_area=area)
    write_dataset(Dataset(("tree",), (sample,)), "coco", tmp_path / "out")
    parts = sorted(read_dataset(tmp_path / "out").samples, key=lambda part: part.name)
    assert [(read_placement(part.path).window, len(part.instances), part.partial) for part in parts] == [
        ((0, 0, 100, 100), 1, False),
        ((1400, 10, 1500, 90), 0, False),
    ]
