"""Export, import and convert, against a real Label Studio."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from maskloop.cli import app
from maskloop.studio.templates import label_config
from maskloop_core.dataset import Dataset, Instance, Provenance, Split
from maskloop_core.formats import read_dataset, write_coco_file, write_dataset
from maskloop_core.geometry.mask import Mask
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.results import instance_to_results
from tests.rasters import UTM, paint, write_raster
from tests.shapes import (
    CUT_LEAF,
    IN_CORNER,
    RING,
    SIZE_HW,
    awkward_dataset,
    disc,
    labels_of,
    save_scene,
    scene,
)
from tests.videos import write_video

GUESS = Instance("no", RING, Provenance.MODEL, 0.5)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def export(up, tmp_path):
    def export(project_id, *options, format="coco"):
        where = ["--project", project_id, "--workspace", up.workspace, "--out", tmp_path / "out"]
        report = run("export", "--format", format, *where, *options)
        return read_dataset(tmp_path / "out"), report

    return export


@pytest.fixture
def import_(up):
    return lambda project_id, path: run("import", path, "--project", project_id, "--workspace", up.workspace)


def as_file(dataset, path):
    write_coco_file(dataset, path)
    return path


def tasks_of(up, project_id):
    ids = [task["id"] for task in up.studio.all_tasks(project_id, fields="id")]
    return list(up.studio.tasks(project_id, ids))


def submit(up, task_id, results, **fields):
    up.studio.request("POST", f"/api/tasks/{task_id}/annotations/", json={"result": results, **fields})


def region(xml, mask, region_id="r", label="leaf"):
    return instance_to_results(Instance(label, mask), parse_config(xml), SIZE_HW, region_id=region_id)


@pytest.mark.parametrize(("output", "format"), [("polygon", "yolo"), ("bitmask", "voc")])
def test_a_dataset_survives_label_studio(up, export, import_, tmp_path, output, format):
    dataset = awkward_dataset(tmp_path / "source")
    approved = (Instance("no", disc(80, 90, 16), Provenance.APPROVED, 0.5),)
    first = replace(dataset.samples[0], instances=approved, split=Split.TEST, group="row 1")
    dataset = replace(dataset, samples=(first, *dataset.samples[1:]))
    with up.project(label_config(["no"], output)) as project_id:
        assert "Added to the project's classes (1): 叶: 1" in import_(
            project_id, as_file(dataset, tmp_path / "a.json")
        )
        back, _ = export(project_id, format=format)
        assert "already annotated in the project (3)" in import_(project_id, tmp_path / "out")
        assert len(tasks_of(up, project_id)) == 3

    returned = {sample.name: sample for sample in back.samples}
    assert (returned[first.name].split, returned[first.name].group) == (Split.TEST, "row 1")
    for sample in dataset.samples:
        for sent, got in zip(sample.instances, returned[sample.name].instances, strict=True):
            assert replace(got, mask=sent.mask) == sent
            assert got.mask.iou(sent.mask) >= 0.99


def test_only_what_people_approved_is_exported(up, export, tmp_path):
    polygons = label_config(["leaf"])
    xml = polygons.replace("<Polygon", '<Brush name="brush" toName="image"/><Polygon')
    drawn = region(xml, RING, "a") + region(xml, CUT_LEAF, "b") + region(polygons, IN_CORNER, "c")
    point = {"id": "p", "from_name": "point", "to_name": "image", "type": "keypoint", "is_positive": True}
    point["value"] = {"x": 12, "y": 33, "width": 1}
    names = ("done", "soil", "partial", "skipped", "draft", "guess", "untouched")
    with up.project(xml) as project_id:
        paths = [save_scene(tmp_path / f"{name}.jpg", seed) for seed, name in enumerate(names)]
        ids = dict(zip(names, up.upload(project_id, *paths), strict=True))
        submit(up, ids["done"], region(xml, RING))
        submit(up, ids["done"], [*drawn, point])
        submit(up, ids["soil"], [])
        submit(up, ids["partial"], [point])
        submit(up, ids["skipped"], drawn, was_cancelled=True)
        up.studio.request("POST", f"/api/tasks/{ids['draft']}/drafts", json={"result": drawn})
        up.studio.request(
            "POST", "/api/predictions/", json={"task": ids["guess"], "result": drawn, "model_version": "m"}
        )
        dataset, report = export(project_id)
        with_model, _ = export(project_id, "--include-model-labels")
        for kind in ("JSON", "JSON_MIN"):
            own = up.studio.request("GET", f"/api/projects/{project_id}/export", params={"exportType": kind})
            (tmp_path / "own.json").write_text(json.dumps(own))
            assert (
                labels_of(read_dataset(tmp_path / "own.json"))["done.jpg"] == labels_of(dataset)["done.jpg"]
            )

    assert {name: [mask for _, mask in found][:2] for name, found in labels_of(dataset).items()} == {
        "done.jpg": [RING, CUT_LEAF],
        "soil.jpg": [],
    }
    assert len(labels_of(dataset)["done.jpg"]) == 3
    for line in (
        "partly labelled (1): partial",
        "skipped (1): skipped",
        "draft (1): draft",
        "--include-model-labels) (1): guess",
    ):
        assert line in report
    (guess,) = (sample for sample in with_model.samples if sample.name == "guess.jpg")
    assert (guess.split, {i.provenance for i in guess.instances}) == (Split.TRAIN, {Provenance.MODEL})


def test_ids_and_splits_hold_as_the_project_changes(up, export, import_, tmp_path):
    dataset = awkward_dataset(tmp_path / "source", 12)
    with up.project(label_config(dataset.classes)) as project_id:
        import_(project_id, as_file(replace(dataset, samples=dataset.samples[:4]), tmp_path / "few.json"))
        before, _ = export(project_id)
        reordered = label_config(["new", *reversed(dataset.classes)])
        up.studio.request("PATCH", f"/api/projects/{project_id}/", json={"label_config": reordered})
        import_(project_id, as_file(dataset, tmp_path / "all.json"))
        after, _ = export(project_id, "--seed", 5, format="yolo")
    assert after.classes == (*dataset.classes, "new")
    assert {sample.split for sample in before.samples} == set(Split)
    assert {(s.name, s.split) for s in before.samples} < {(s.name, s.split) for s in after.samples}
    assert len(after.samples) == 12


def test_model_labels_become_predictions_on_the_tasks_that_show_their_images(up, import_, tmp_path):
    dataset = awkward_dataset(tmp_path / "source", 2)
    dataset = replace(dataset, samples=tuple(replace(s, instances=(GUESS,)) for s in dataset.samples))
    with up.project(label_config(["no"])) as project_id:
        up.upload(project_id, dataset.samples[0].path, save_scene(tmp_path / "other" / "plot 1.jpg", seed=9))
        for _ in range(2):
            import_(project_id, as_file(dataset, tmp_path / "auto.json"))
        tasks = sorted(tasks_of(up, project_id), key=lambda task: task["id"])
    assert [(len(task["annotations"]), len(task["predictions"])) for task in tasks] == [
        (0, 1),
        (0, 0),
        (0, 1),
    ]


def test_a_geotiff_goes_in_as_tiles_and_comes_out_on_the_map(up, export, import_, tmp_path):
    plant = Instance("orange", disc(600, 60, 30))  # on the seam between the two tiles
    mosaic = write_raster(tmp_path / "field.tif", paint((120, 1200), [plant]), **UTM)
    with up.project() as project_id:
        import_(project_id, mosaic)
        assert [task["annotations"] for task in tasks_of(up, project_id)] == [[], []]
        sample = replace(awkward_dataset(tmp_path, 1).samples[0], path=mosaic, size_hw=(120, 1200))
        import_(
            project_id,
            as_file(Dataset(("orange",), (replace(sample, instances=(plant,)),)), tmp_path / "a.json"),
        )
        tiles, _ = export(project_id)
    assert [len(tile.instances) for tile in tiles.samples] == [1, 1]
    (feature,) = json.loads((tmp_path / "out" / "instances.geojson").read_text())["features"]
    assert feature["properties"]["area_m2"] == pytest.approx(plant.mask.area * 0.02**2, rel=0.02)


def test_a_video_goes_in_as_a_group_of_frames(up, import_, tmp_path):
    with up.project() as project_id:
        import_(project_id, write_video(tmp_path / "row 1.mp4", [scene(0)] * 6 + [scene(1)] * 6))
        assert [task["data"]["group"] for task in tasks_of(up, project_id)] == ["row 1"] * 2


@pytest.mark.parametrize("command", ["import", "convert", "autolabel", "train", "evaluate", "measure"])
def test_every_command_that_reads_a_dataset_has_the_same_options(command):
    assert {"--images", "--class-field", "--masks", "--bands"} <= set(run(command, "--help").split())


def test_converting_again_keeps_ids_and_splits(tmp_path):
    dataset = awkward_dataset(tmp_path / "source", 12)
    few = as_file(replace(dataset, samples=dataset.samples[:3]), tmp_path / "few.json")
    run("convert", few, "--format", "voc", "--out", tmp_path / "out")
    before = read_dataset(tmp_path / "out")
    more = as_file(replace(dataset, classes=("new", *dataset.classes)), tmp_path / "more.json")
    run("convert", more, "--format", "yolo", "--out", tmp_path / "out")
    after = read_dataset(tmp_path / "out")
    assert after.classes == (*before.classes, "new")
    assert {sample.split for sample in before.samples} == set(Split)
    assert {(s.name, s.split) for s in before.samples} < {(s.name, s.split) for s in after.samples}


def test_resplit_overrules_the_source(tmp_path):
    write_dataset(awkward_dataset(tmp_path / "source", 4), "coco", tmp_path / "coco")
    run(
        "convert",
        tmp_path / "coco",
        "--format",
        "yolo",
        "--out",
        tmp_path / "out",
        "--resplit",
        "--split",
        "1:1:0",
    )
    assert sorted(s.split for s in read_dataset(tmp_path / "out").samples) == ["train", "train", "val", "val"]


def test_sam2_turns_boxes_into_masks(demo, tmp_path):
    sample = demo.samples[0]
    boxes = tuple(replace(i, mask=Mask.filled(i.mask.box_xyxy), box_only=True) for i in sample.instances)
    source = as_file(replace(demo, samples=(replace(sample, instances=boxes),)), tmp_path / "boxes.json")
    run(
        "convert",
        source,
        "--format",
        "yolo",
        "--out",
        tmp_path / "out",
        "--boxes-to-masks",
        "--workspace",
        tmp_path,
    )
    (outlined,) = read_dataset(tmp_path / "out").samples
    for true, found in zip(sample.instances, outlined.instances, strict=True):
        assert (found.label, found.provenance) == (true.label, Provenance.APPROVED)
        assert found.mask.iou(true.mask) > 0.88
