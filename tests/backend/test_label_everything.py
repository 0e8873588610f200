"""The path that `predict`, `autolabel` and the button share, with a model that finds what is green."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import pyogrio
import pytest

from maskloop.inference.destination import refuse_to_replace_labels, store_labels
from maskloop.inference.labelling import label_everything
from maskloop.inference.options import LabellingOptions
from maskloop.loop.model import Model
from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.viewable import viewable_samples
from maskloop_core.geometry.mask import Mask
from maskloop_core.images import read_rgb
from maskloop_core.notes import Notes
from maskloop_core.reports.results import Outputs
from maskloop_core.reports.units import Area
from maskloop_core.tiling import Tiling
from tests.rasters import UTM, disc, paint, read_table, write_raster

SIZE_HW = (300, 1200)  # two tiles, which meet at x = 600
INSIDE, CROSSING, OUTSIDE, SMALL = disc(99, 99, 30), disc(590, 150, 40), disc(900, 99, 30), disc(999, 200, 6)


class GreenFinder(Model):
    classes, threshold, tiling, version, description = ("plant",), 0.5, Tiling(), "green", "colour"
    _file_names = _write = with_tile_size = None

    def __init__(self):
        self.shown = []

    def _find(self, image, min_score, bands, progress):
        rgb = read_rgb(image) if isinstance(image, Path) else image
        self.shown.append(rgb.shape[:2])
        count, regions = cv2.connectedComponents((rgb[..., 1] > 135).view("uint8"))
        masks = [Mask.from_array(regions == number) for number in range(1, count)]
        found = [Instance("plant", mask, Provenance.MODEL, 0.9 if mask.area > 500 else 0.6) for mask in masks]
        return [instance for instance in found if instance.score >= min_score], None


@pytest.fixture
def raster(tmp_path):
    plants = INSIDE, CROSSING, OUTSIDE, SMALL
    path = write_raster(tmp_path / "field.tif", paint(SIZE_HW, plants), **UTM)
    return Sample(path.name, path, SIZE_HW, (CROSSING,))  # the person does not count the first as a plant


@pytest.fixture
def tiles(raster, tmp_path):
    return viewable_samples(raster, tmp_path)


@pytest.fixture
def run(tmp_path):
    def label(images, labelled=(), model=None, **options):
        sources, dataset = {each.name: each.path for each in images}, Dataset(("plant",), tuple(labelled))
        out, chosen = tmp_path / "out", LabellingOptions(**options)
        refuse_to_replace_labels(out)
        model = model or GreenFinder()
        store_labels(
            label_everything(model, sources, out, tmp_path / "cache", chosen, dataset, notes=Notes())
        )
        return read_table(out / "measurements.csv")

    return label


def test_tiles_are_predicted_as_one_raster_and_only_once(run, tiles, tmp_path):
    model = GreenFinder()
    assert run(tiles, model=model) == run(tiles, model=model)
    assert model.shown == [SIZE_HW]
    assert pyogrio.read_info(tmp_path / "out" / "instances.gpkg")["features"] == 4
    coco = json.loads((tmp_path / "out" / "instances.json").read_text())
    assert len(coco["images"]) == 2
    assert sorted(piece["attributes"]["object_id"] for piece in coco["annotations"]) == [1, 2, 3, 3, 4]


@pytest.mark.parametrize("as_tiles", [True, False])
def test_a_labelled_tile_stands_in_its_raster(run, raster, tiles, as_tiles):
    rows = run(tiles if as_tiles else [raster], tiles[:1])
    assert [row["provenance"] for row in rows] == ["drawn", "model", "model"]
    assert int(rows[0]["area_px"]) == pytest.approx(CROSSING.mask.area, rel=0.01)


def test_labels_follow_a_copy_and_unreviewed_ones_do_not_stand(run, raster, tmp_path):
    copy, model = replace(raster, path=shutil.copy(raster.path, tmp_path / "copy.tif")), GreenFinder()
    assert len(run([copy], [raster], model)) == 1
    assert not model.shown
    unreviewed = replace(raster, instances=(replace(CROSSING, provenance=Provenance.MODEL),))
    assert len(run([copy], [unreviewed])) == 4


@pytest.mark.parametrize(
    "option", [{"min_score": 0.7}, {"min_area": Area.parse("200")}, {"min_area": Area.parse("800 cm²")}]
)
def test_a_minimum_score_or_area_drops_the_small_plant(run, raster, option):
    assert (len(run([raster])), len(run([raster], **option))) == (4, 3)


def test_a_second_run_clears_stale_files_and_spares_corrected_ones(run, raster, tiles, tmp_path):
    run([raster], tiles[:1])
    run([raster], tiles[:1], outputs=Outputs(overlays=False))
    assert not list((tmp_path / "out").rglob("*.jpg"))
    with (tmp_path / "out" / "instances.geojson").open("a") as file:
        file.write("\n")
    with pytest.raises(MaskloopError, match="has been edited"):
        run([raster])


def test_a_videos_frames_are_measured_and_drawn_with_running_ids(run, raster, tmp_path):
    path = tmp_path / "belt.avi"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (200, 200))
    for _ in range(3):
        video.write(paint((200, 200), [INSIDE]))
    video.release()
    rows = run([replace(raster, name=path.name, path=path)], every=2, min_score=0.7)
    assert [(row["id"], row["image"]) for row in rows] == [("1", "belt.avi#0"), ("2", "belt.avi#2")]
    assert float(rows[1]["mean_green"]) == pytest.approx(170, abs=5)
    assert cv2.VideoCapture(str(tmp_path / "out/overlays/belt.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 2
