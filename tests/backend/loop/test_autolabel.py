import csv
import shutil
from dataclasses import replace

import pytest
import shapely
from typer.testing import CliRunner

from maskloop.cli import app
from maskloop.loop import prediction_cache, self_training, train
from maskloop.loop.round import Effort
from maskloop_core.dataset import Provenance
from maskloop_core.formats import read_dataset, write_coco_file
from maskloop_core.metrics.matching import match
from tests.rasters import UTM, disc, paint, write_layer, write_raster
from tests.workspaces import run


@pytest.fixture
def autolabel(demo, workspace, tmp_path, short_rounds):
    """Run the command on copies of three labelled images, three others and a damaged one."""
    (photos := tmp_path / "photos" / "day 1").mkdir(parents=True)
    for sample in demo.samples[:6]:
        shutil.copy(sample.path, photos)
    (photos / "damaged.jpg").write_bytes(b"not an image")
    write_coco_file(replace(demo, samples=demo.samples[:3]), tmp_path / "few.json")

    def run(*options, images=photos.parent, out="out/all.json"):
        paths = [images, "--labelled", tmp_path / "few.json", "--out", tmp_path / out]
        arguments = ["autolabel", *paths, "--workspace", workspace.root, *options]
        return CliRunner().invoke(app, list(map(str, arguments)))

    return run


def test_it_resumes_settles_and_labels_only_the_rest(autolabel, demo, tmp_path, monkeypatch):
    calls = []

    def spy(original):
        def call(*arguments, **options):
            calls.append(original.__name__)
            if len(calls) == 4:
                raise KeyboardInterrupt
            return original(*arguments, **options)

        return call

    monkeypatch.setattr(self_training, "train_round", spy(self_training.train_round))
    monkeypatch.setattr(prediction_cache, "_predict", spy(prediction_cache._predict))
    assert autolabel("--rounds", "5", "--epsilon", "0.2").exit_code != 0
    assert not (tmp_path / "out" / "all.json").exists()
    result = autolabel("--rounds", "5", "--epsilon", "0.2")

    # The damaged image came first and one image was done, so two and the damaged one were left.
    assert calls[:8] == ["train_round", *["_predict"] * 6, "train_round"]
    assert calls.count("train_round") == 2
    assert "boxes moved" in result.stdout
    assert "unreadable image (1): damaged.jpg" in result.stdout
    written = read_dataset(tmp_path / "out" / "all.json")
    assert [sample.name for sample in written.samples] == [sample.name for sample in demo.samples[3:6]]
    for true, shown in zip(demo.samples[3:6], written.samples, strict=True):
        assert sorted(match(true.instances, shown.instances)) == list(range(len(true.instances)))
        assert {instance.provenance for instance in shown.instances} == {Provenance.MODEL}
    with (tmp_path / "out" / "all.review.csv").open(encoding="utf-8-sig") as file:
        assert {row["image"] for row in csv.DictReader(file)} == {f"day 1/{s.name}" for s in written.samples}


def test_mistakes_are_named_and_the_labels_are_safe(autolabel, demo, tmp_path):
    assert "another file" in str(autolabel(out="few.json").exception)
    assert "no class 'coin'" in str(autolabel("--reference", "coin=23mm").exception)
    assert "is no area" in str(autolabel("--min-area", "2m").exception)
    (tmp_path / "none").mkdir()
    assert "holds no images" in str(autolabel(images=tmp_path / "none").exception)
    shutil.copy(demo.samples[0].path, tmp_path / "none" / "renamed.jpg")
    assert "labelled already" in str(autolabel(images=tmp_path / "none").exception)


def test_points_on_one_corner_of_a_raster_give_a_map_of_all_of_it(workspace, tmp_path, monkeypatch):
    # One corner of one image teaches little without the crops that a thorough round adds.
    monkeypatch.setitem(train._BUDGETS, Effort.THOROUGH, train._Budget(0.3, 96, 4))
    trees = [disc(40 + 60 * column, 40 + 60 * row, 18) for row in range(5) for column in range(5)]
    field = write_raster(tmp_path / "field.tif", paint((320, 320), trees), **UTM)
    corner = shapely.points([(40 + 60 * column, 40 + 60 * row) for row in range(3) for column in range(3)])
    (layers := tmp_path / "gis" / "layers").mkdir(parents=True)
    layer = write_layer(layers / "plant.gpkg", corner, "EPSG:4326")
    run("autolabel", field, "--labelled", layer, "--out", tmp_path / "out", "--workspace", workspace.root)
    (found,) = read_dataset(tmp_path / "out" / "instances.gpkg").samples
    assert sum(each.provenance is Provenance.APPROVED for each in found.instances) == 9
    assert len(set(match(trees, found.instances)) - {None}) >= 23 > len(found.instances) - 5
