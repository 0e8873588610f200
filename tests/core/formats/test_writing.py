from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from maskloop_core.dataset import Dataset, Instance, Provenance, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import FORMATS, read_dataset, write_coco_file, write_dataset
from maskloop_core.formats.coco_rle import coco_rle_to_mask, mask_to_coco_rle
from maskloop_core.geometry.mask import Mask
from maskloop_core.images import find_images, read_rgb
from maskloop_core.notes import Notes
from tests.shapes import (
    CUT_LEAF,
    IN_CORNER,
    RING,
    SIZE_HW,
    awkward_dataset,
    box,
    disc,
    labels_of,
    make_sample,
    random_masks,
    save_scene,
)

every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture
def dataset(tmp_path):
    return awkward_dataset(tmp_path / "source")


def moved_output(dataset, format, tmp_path):
    write_dataset(dataset, format, tmp_path / "out")
    return (tmp_path / "out").rename(tmp_path / "another machine")


def with_first(dataset, **changes):
    return replace(dataset, samples=(replace(dataset.samples[0], **changes), *dataset.samples[1:]))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@every_format
def test_everything_survives_a_round_trip(dataset, format, tmp_path):
    marked = (Instance("no", RING, Provenance.MODEL, 0.5), Instance("no", CUT_LEAF, Provenance.APPROVED))
    dataset = with_first(awkward_dataset(tmp_path / "source", 5), instances=marked, group="row 1")
    dataset = replace(dataset, samples=(*dataset.samples, make_sample(tmp_path, "soil.jpg", seed=9)))
    written = write_dataset(dataset, format, tmp_path / "out")
    back = read_dataset(tmp_path / "out")
    assert (back.classes, labels_of(back)) == (dataset.classes, labels_of(dataset))
    assert {replace(s, path=None) for s in back.samples} == {replace(s, path=None) for s in written.samples}


def test_pycocotools_loads_coco(dataset, tmp_path):
    out = moved_output(dataset, "coco", tmp_path)
    coco = COCO(out / "val.json")
    (image,) = coco.imgs.values()
    assert (out / "images" / image["file_name"]).is_file()
    assert [Mask.from_array(coco.annToMask(a)) for a in coco.anns.values()] == [RING, CUT_LEAF, IN_CORNER]
    assert [(a["category_id"], a["area"]) for a in coco.anns.values()][:2] == [
        (3, RING.area),
        (1, CUT_LEAF.area),
    ]


def test_ultralytics_loads_yolo_with_holes_and_pieces(dataset, tmp_path):
    import maskloop_models.yolo_setup  # noqa: F401  (first, to keep Ultralytics offline)

    # isort: split
    from ultralytics import data

    settings = data.utils.check_det_dataset(str(moved_output(dataset, "yolo", tmp_path) / "data.yaml"))
    assert tuple(settings["names"].values()) == dataset.classes
    loader = data.YOLODataset(settings["val"], data=settings, task="segment", imgsz=160, augment=False)
    labels = loader.get_image_and_label(0)
    segments = labels["instances"].segments * SIZE_HW[::-1]
    masks = data.utils.polygons2masks(SIZE_HW, segments, color=1)
    assert labels["cls"].ravel().tolist() == [2, 0, 2]
    ring, cut_leaf, in_corner = map(Mask.from_array, masks)
    assert (ring, in_corner) == (RING, IN_CORNER)
    assert cut_leaf.iou(CUT_LEAF) > 0.98  # Ultralytics draws the bridge as a line


def test_torchvision_loads_voc(dataset, tmp_path):
    from torchvision.datasets import VOCDetection, VOCSegmentation

    out = moved_output(dataset, "voc", tmp_path)
    for image_set in ("train", "val", "test"):
        ((image, target),) = VOCSegmentation(out, "2007", image_set)
        assert (image.size, target.mode) == (SIZE_HW[::-1], "P")
        assert Mask.from_array(np.asarray(target) == 3) == RING | IN_CORNER
    objects = VOCDetection(out, "2007", "val")[0][1]["annotation"]["object"]
    assert [entry["name"] for entry in objects] == ["no", "叶: 1", "no"]


def test_coco_rle_is_that_of_pycocotools():
    for mask, size_hw in [*random_masks(100), (RING, (3000, 4000))]:
        theirs = coco_mask.encode(np.asfortranarray(mask.to_array(size_hw), np.uint8))["counts"].decode()
        assert mask_to_coco_rle(mask, size_hw)["counts"] == theirs
        assert coco_rle_to_mask(theirs, size_hw) == mask


def test_a_lone_coco_file_points_at_the_images_in_place(dataset, tmp_path):
    write_coco_file(dataset, tmp_path / "run" / "instances.json")
    assert read_dataset(tmp_path / "run" / "instances.json") == dataset


def test_a_large_object_gets_a_short_yolo_row(tmp_path):
    sample = make_sample(tmp_path, "a.jpg", Instance("leaf", leaf := disc(300, 300, 250)))
    sample = replace(sample, path=save_scene(sample.path, size_hw=(600, 600)), size_hw=(600, 600))
    write_dataset(Dataset(("leaf",), (sample,)), "yolo", tmp_path / "out")
    assert len((tmp_path / "out/labels/train/a.txt").read_text().split()) < 300
    assert read_dataset(tmp_path / "out").samples[0].instances[0].mask.iou(leaf) > 0.995


def test_voc_holds_more_objects_than_a_palette_and_reports_hidden_ones(dataset, tmp_path):
    seeds = tuple(Instance("no", box(x, y, x + 2, y + 2)) for x in range(0, 40, 2) for y in range(0, 40, 2))
    notes = Notes()
    crowded = with_first(dataset, instances=(Instance("unused", box(0, 0, 4, 4)), *seeds))
    write_dataset(crowded, "voc", tmp_path / "out", notes=notes)
    assert read_dataset(tmp_path / "out").samples[0].instances == seeds
    assert "unused in plot 0" in notes.summary()[0]


@every_format
def test_images_are_written_upright(dataset, format, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = save_scene(tmp_path / "turned.JPG", 7, SIZE_HW[::-1], exif=exif)
    write_dataset(with_first(dataset, name="turned.JPG", path=turned), format, tmp_path / "out")
    (copy,) = (tmp_path / "out").rglob("turned.jpg")
    assert np.abs(np.asarray(Image.open(copy), int) - read_rgb(turned)).mean() < 3


@every_format
def test_no_name_collides_or_leaves_the_output(format, tmp_path):
    names = ["a.jpg", "A.png", "../../escape.jpg", "C:\\x\\con.jpg", "é" * 200 + ".jpg"]
    dataset = awkward_dataset(tmp_path / "source", len(names))
    renamed = (replace(sample, name=name) for sample, name in zip(dataset.samples, names, strict=True))
    write_dataset(replace(dataset, samples=tuple(renamed)), format, tmp_path / "deep" / "out")
    assert len(read_dataset(tmp_path / "deep" / "out").samples) == len(names)
    assert {
        path.relative_to(tmp_path).parts[:2] for path in find_images(tmp_path) if "source" not in path.parts
    } == {("deep", "out")}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"partial": True}, "partly labelled"),
        ({"instances": (Instance("no", IN_CORNER, box_only=True),)}, "boxes"),
    ],
)
def test_images_that_would_mislead_are_left_out_and_reported(dataset, tmp_path, changes, reason):
    written = write_dataset(with_first(dataset, **changes), "yolo", tmp_path / "out")
    assert [sample.name for sample in written.samples] == ["plot 1.jpg", "plot 2.jpg"]
    report = (tmp_path / "out" / "report.txt").read_text("utf-8")
    assert f"Left out, {reason}" in report
    assert "plot 0.jpg" in report
    assert (tmp_path / "out" / "contact-sheet.jpg").is_file()


def test_an_earlier_output_is_replaced_whole_or_not_at_all(dataset, tmp_path):
    written = write_dataset(dataset, "yolo", out := tmp_path / "place" / "out")
    before = contents(tmp_path / "place")
    with pytest.raises(MaskloopError, match=r"gone\.jpg"):
        write_dataset(with_first(written, path=tmp_path / "gone.jpg", split=Split.TEST), "coco", out)
    assert contents(tmp_path / "place") == before
    write_dataset(dataset, "coco", out)
    assert not list((tmp_path / "place").rglob("data.yaml"))


@pytest.mark.parametrize("name", ["runs/best.pt", "data.yaml"])
def test_an_output_that_someone_has_changed_is_not_replaced(dataset, tmp_path, name):
    write_dataset(dataset, "yolo", out := tmp_path / "out")
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    with pytest.raises(MaskloopError, match="would be lost"):
        write_dataset(dataset, "yolo", out)
    assert (out / name).read_text() == "mine"
