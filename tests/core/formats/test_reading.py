import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from maskloop_core.dataset import Instance, Provenance, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import merge_datasets, read_dataset, write_dataset
from maskloop_core.formats.voc_masks import PALETTE
from maskloop_core.geometry.mask import Mask
from maskloop_core.label_studio.rle import mask_to_rle
from maskloop_core.notes import Notes
from tests.core.formats.files import CORNERS, SQUARE, objects_in, read, save
from tests.shapes import RING, SIZE_HW, awkward_dataset, box, labels_of, save_scene

YOLO_ROW = "0 0.1 0.1 0.3 0.1 0.3 0.3 0.1 0.3"


def coco(*file_names, size_hw=SIZE_HW, **annotation):
    shape = {"category_id": 7, "segmentation": [np.ravel(CORNERS).tolist()]} | annotation
    return {
        "categories": [{"id": 7, "name": "leaf", "supercategory": "plants"}, {"id": 0, "name": "plants"}],
        "images": [
            {"id": n, "file_name": name, "height": size_hw[0], "width": size_hw[1]}
            for n, name in enumerate(file_names)
        ],
        "annotations": [{"id": n, "image_id": n, **shape} for n in range(len(file_names))],
    }


class TestCoco:
    @pytest.mark.parametrize(
        "reference",
        ["a.JPG", "images/a.JPG", "D:\\survey\\a.jpg", "/home/x/0badf00d-a.JPG", "http://h/a.JPG?s=1"],
    )
    def test_an_image_is_found_however_it_is_named(self, tmp_path, reference):
        image = save_scene(tmp_path / "images" / "a.JPG")
        dataset, notes = read(save(tmp_path / "labels.json", coco(reference)))
        assert (dataset.classes, notes) == (("leaf",), "")
        assert (dataset.samples[0].path, dataset.samples[0].instances) == (image, (Instance("leaf", SQUARE),))

    def test_namesakes_are_told_apart_and_never_guessed(self, tmp_path):
        for name in ("east/a.jpg", "west/a.jpg", "west/b.jpg"):
            save_scene(tmp_path / "images" / name)
        dataset, notes = read(
            save(tmp_path / "c.json", coco("x\\west\\a.jpg", "east/a.jpg", "a.jpg", "east/b.jpg"))
        )
        assert [(s.name, s.path.parent.name) for s in dataset.samples] == [
            ("a.jpg", "west"),
            ("a-2.jpg", "east"),
        ]
        assert "image not found (2)" in notes

    def test_two_uploads_of_one_name_do_not_share_a_file(self, tmp_path):
        for name in ("a.jpg", "b.jpg"):
            save_scene(tmp_path / name)
        dataset, notes = read(save(tmp_path / "c.json", coco("11111111-a.jpg", "22222222-a.jpg", "b.jpg")))
        assert [sample.name for sample in dataset.samples] == ["b.jpg"]
        assert "several" in notes

    def test_a_folder_keeps_its_splits(self, tmp_path):
        for split in ("train2017", "val2017"):
            save_scene(tmp_path / split / "a.jpg")
            save(tmp_path / "annotations" / f"instances_{split}.json", coco("a.jpg"))
        found = [(s.split, s.path.parent.name) for s in read_dataset(tmp_path).samples]
        assert found == [(Split.TRAIN, "train2017"), (Split.VAL, "val2017")]

    @pytest.mark.parametrize(
        ("annotation", "expected", "note"),
        [
            ({"segmentation": [], "bbox": [16, 12, 32, 24]}, Instance("leaf", SQUARE, box_only=True), ""),
            ({"score": 0.5}, Instance("leaf", SQUARE, Provenance.MODEL, 0.5), ""),
            (
                {"iscrowd": 1, "segmentation": {"size": SIZE_HW, "counts": [0, 240, 18960]}},
                Instance("leaf", box(0, 0, 2, 120)),
                "iscrowd",
            ),
        ],
    )
    def test_kinds_of_annotation(self, tmp_path, annotation, expected, note):
        save_scene(tmp_path / "a.jpg")
        dataset, notes = read(save(tmp_path / "c.json", coco("a.jpg", **annotation)))
        assert dataset.samples[0].instances == (expected,)
        assert note in notes

    @pytest.mark.parametrize("orientation", [5, 6, 7, 8])
    def test_labels_on_the_stored_pixels_turn_with_the_photograph(self, tmp_path, orientation):
        drawn = Image.fromarray(SQUARE.to_array(SIZE_HW))
        drawn.getexif()[ExifTags.Base.Orientation] = orientation
        save_scene(tmp_path / "a.jpg", exif=drawn.getexif())
        (sample,) = read_dataset(save(tmp_path / "c.json", coco("a.jpg"))).samples
        assert sample.instances[0].mask == Mask.from_array(np.asarray(ImageOps.exif_transpose(drawn)))

    @pytest.mark.parametrize(
        ("document", "cause"),
        [
            (coco("absent.jpg"), r"image not found.*absent\.jpg.*--images"),
            (coco("a.jpg", category_id=3), "category 3"),
            (coco("a.jpg", size_hw=(50, 160)), "labelled at 160x50"),
            (coco("a.jpg", size_hw=(10**6, 10**6)), "claims a size"),
            (coco("a.jpg", segmentation={"size": SIZE_HW, "counts": "o"}), "RLE"),
            (coco("a.jpg", segmentation={"size": SIZE_HW, "counts": [5, 10**9]}), "RLE"),
            (coco("a.jpg") | {"categories": [{"id": 7, "name": None}]}, "None is not a class name"),
            ([{"image_id": 1}], "results list"),
            ({"images": 3, "categories": [{}]}, "'id' is missing"),
            ('{"images": [', "not valid JSON"),
            ("just text", "seems to be .*reads YOLO, COCO"),
        ],
    )
    def test_a_refusal_names_the_cause(self, tmp_path, document, cause):
        save_scene(tmp_path / "a.jpg")
        with pytest.raises(MaskloopError, match=cause):
            read_dataset(save(tmp_path / "c.json", document))


class TestYolo:
    @pytest.mark.parametrize(
        "paths",
        [
            "train: valid/images",
            "train: ../valid/images",
            "train: C:\\Users\\me\\set\\valid\\images",
            "path: /content/set\ntrain: [valid]",
            "train: list.txt",
        ],
    )
    def test_paths_from_another_machine_resolve(self, tmp_path, paths):
        save_scene(tmp_path / "valid/images/a.b.PNG")
        save(tmp_path / "valid/labels/a.b.txt", f"\n{YOLO_ROW}  \n")
        save(tmp_path / "list.txt", "/content/set/valid/images/a.b.PNG\n")
        dataset, notes = read(save(tmp_path / "data.yaml", f"{paths}\nnames: [no, 01]").parent)
        assert (dataset.classes, labels_of(dataset), notes) == (
            ("no", "01"),
            {"a.b.PNG": [("no", SQUARE)]},
            "",
        )

    def test_rows_and_files_of_every_kind(self, tmp_path):
        rows = {
            "box": "0 .2 .2 .2 .2",
            "guess": f"{YOLO_ROW} 0.5",
            "pixels": "0 16 12 48 12 48 36",
            "id": "4 0 0 1 1",
        }
        for name, row in rows.items():
            save_scene(tmp_path / "images" / f"{name}.jpg")
            save(tmp_path / "labels" / f"{name}.txt", row)
        save_scene(tmp_path / "images" / "todo.jpg")
        save(tmp_path / "labels" / "orphan.txt", YOLO_ROW)
        dataset, notes = read(save(tmp_path / "classes.txt", "leaf\n").parent)
        assert {sample.name: sample.instances for sample in dataset.samples} == {
            "box.jpg": (Instance("leaf", SQUARE, box_only=True),),
            "guess.jpg": (Instance("leaf", SQUARE, Provenance.MODEL, 0.5),),
        }
        for remark in (
            "orphan.txt",
            "id.txt: line 1: class 4",
            "pixels.txt: line 1: expected",
            "labelled (1): todo.jpg",
        ):
            assert remark in notes

    def test_a_missing_label_file_means_background_only_in_a_labelled_split(self, tmp_path):
        for split in ("train", "test"):
            save_scene(tmp_path / split / "images" / f"{split}.jpg")
        save_scene(tmp_path / "train/images/soil.jpg")
        save(tmp_path / "train/labels/train.txt", YOLO_ROW)
        dataset, notes = read(
            save(tmp_path / "data.yaml", "train: train/images\ntest: test/images\nnames: [a]")
        )
        assert labels_of(dataset) == {"soil.jpg": [], "train.jpg": [("a", SQUARE)]}
        assert "Left out, not labelled (1): test.jpg" in notes

    def dataset_of(self, folder, *rows):
        save_scene(folder / "images/train/a.png")
        save(folder / "labels/train/a.txt", "\n".join(rows))
        return save(folder / "data.yaml", "train: images/train\nnames: [weed]")

    def test_turned_rectangles_are_boxes_and_so_are_the_upright_ones_among_them(self, tmp_path):
        turned, kite = "0 0.5 0.1 0.8 0.4 0.5 0.9333 0.2 0.6333", "0 0.5 0.1 0.8 0.4 0.5 0.9 0.2 0.4"
        for rows, expected in {
            (turned, YOLO_ROW, f"{turned} 0.9"): [True, True, True],
            (turned, YOLO_ROW, kite): [True, False, False],
            (YOLO_ROW,) * 20: [True] * 20,
        }.items():
            assert [i.box_only for i in objects_in(self.dataset_of(tmp_path, *rows))] == expected

    def test_keypoints_do_not_pass_as_polygons(self, tmp_path):
        rows = (f"0 {x} 0.6 0.1 0.1 {x} 0.58 {x + 0.02} 0.62" for x in (0.4, 0.6, 0.8))
        with pytest.raises(MaskloopError, match="keypoints"):
            read_dataset(self.dataset_of(tmp_path, *rows))

    @pytest.mark.parametrize("image_folder", ["set/obj_train_data", "elsewhere"])
    def test_cvat_lists_its_classes_in_obj_names(self, tmp_path, image_folder):
        save_scene(tmp_path / image_folder / "a.jpg")
        save(tmp_path / "set/obj_train_data/a.txt", "1 .2 .2 .2 .2")
        save(tmp_path / "set/train.txt", "data/obj_train_data/a.jpg")
        save(tmp_path / "set/obj.names", "crop\nweed\n")
        images = tmp_path / image_folder if image_folder == "elsewhere" else None
        (sample,) = read_dataset(tmp_path / "set", images=images).samples
        assert (sample.instances, sample.split) == ((Instance("weed", SQUARE, box_only=True),), Split.TRAIN)


class TestVoc:
    def save_mask(self, root, pixels):
        save_scene(root / "JPEGImages" / "a.JPG")
        (root / "SegmentationClass").mkdir()
        Image.fromarray(np.asarray(pixels, np.uint8)).save(root / "SegmentationClass" / "a.png")

    @pytest.mark.parametrize(
        "colours", [np.arange(256), np.array(PALETTE), np.arange(256).repeat(3).reshape(-1, 3)]
    )
    def test_patches_become_objects_and_the_border_does_not(self, tmp_path, colours):
        values = 255 * box(14, 10, 50, 38).to_array(SIZE_HW)
        values[SQUARE.box_xyxy.slices] = values[100:, 100:] = 2
        self.save_mask(tmp_path, colours[values])
        save(tmp_path / "class_names.txt", "_background_\nweed\nleaf\n")
        save(tmp_path / "ImageSets/Segmentation/val.txt", "a\nlost\n")
        dataset, notes = read(tmp_path)
        assert labels_of(dataset) == {"a.JPG": [("leaf", SQUARE), ("leaf", box(100, 100, 160, 120))]}
        assert (dataset.samples[0].split, notes) == (Split.VAL, "Left out, image not found (1): lost")

    def test_white_on_black_is_a_class(self, tmp_path):
        self.save_mask(tmp_path, RING.to_array(SIZE_HW) * 255)
        assert labels_of(read_dataset(tmp_path)) == {"a.JPG": [("class_1", RING)]}

    def test_a_colour_needs_a_name(self, tmp_path):
        self.save_mask(tmp_path, RING.to_array(SIZE_HW)[..., None] * (250, 50, 83))
        with pytest.raises(MaskloopError, match="name:250,50,83::"):
            read_dataset(tmp_path)
        save(
            tmp_path / "labelmap.txt",
            "# label:color_rgb:parts:actions\napple:250,50,83::\nbackground:0,0,0::\n",
        )
        assert labels_of(read_dataset(tmp_path)) == {"a.JPG": [("apple", RING)]}

    def test_a_stray_line_in_the_labelmap_shifts_no_class(self, tmp_path):
        self.save_mask(tmp_path, RING.to_array(SIZE_HW))
        save(tmp_path / "labelmap.txt", "My classes\nbackground:0,0,0::\nleaf:128,0,0::\n")
        with pytest.raises(MaskloopError, match="'My classes'"):
            read_dataset(tmp_path)

    def boxes(self, *masks):
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format
        boxes = (corners(x0 + 1, y0 + 1, x1, y1) for x0, y0, x1, y1 in (mask.box_xyxy for mask in masks))
        objects = "".join(f"<object><name>leaf</name><bndbox>{each}</bndbox></object>" for each in boxes)
        return f"<annotation><filename>old name.png</filename>{objects}</annotation>"

    @pytest.mark.parametrize(
        "folders", [("JPEGImages", "Annotations"), (".", "."), ("images", "annotations")]
    )
    def test_boxes_are_read_where_there_are_no_masks(self, tmp_path, folders):
        save_scene(tmp_path / folders[0] / "a.jpg")
        save(tmp_path / folders[1] / "a.xml", self.boxes(SQUARE))
        assert objects_in(tmp_path) == (Instance("leaf", SQUARE, box_only=True),)

    def test_boxes_that_no_mask_outlines_are_kept(self, tmp_path):
        self.save_mask(tmp_path, RING.to_array(SIZE_HW))
        save_scene(tmp_path / "JPEGImages" / "b.jpg")
        save(tmp_path / "class_names.txt", "_background_\nleaf\n")
        save(tmp_path / "Annotations" / "a.xml", self.boxes(RING, bare := box(100, 90, 130, 110)))
        save(tmp_path / "Annotations" / "b.xml", self.boxes(SQUARE))
        assert [sample.instances for sample in read_dataset(tmp_path).samples] == [
            (Instance("leaf", RING), Instance("leaf", bare, box_only=True)),
            (Instance("leaf", SQUARE, box_only=True),),
        ]


class TestLabelMe:
    def test_groups_holes_masks_and_an_embedded_image(self, tmp_path):
        Image.fromarray(RING.crop()).save(patch := io.BytesIO(), "PNG")
        shapes = [
            {"label": "leaf ", "points": CORNERS, "group_id": 0},
            {"label": "leaf", "points": np.add(CORNERS, 60).tolist(), "group_id": 0},
            {"label": "_background_", "points": [[20, 20], [16, 12]], "shape_type": "rectangle"},
            {"label": "pot", "points": [[48, 36], [16, 12]], "shape_type": "rectangle", "score": 0.5},
            {"label": "tip", "points": [[1, 1]], "shape_type": "point"},
            {
                "label": "ring",
                "points": [[10, 10], [70, 70]],
                "shape_type": "mask",
                "mask": base64.b64encode(patch.getvalue()).decode(),
            },
        ]
        embedded = base64.b64encode(save_scene(tmp_path / "a.png").read_bytes()).decode()
        save(
            tmp_path / "set" / "a.json",
            {"shapes": shapes, "imagePath": "..\\..\\a.png", "imageData": embedded},
        )
        dataset, notes = read(tmp_path / "set")
        assert dataset.samples[0].instances == (
            Instance("leaf", box(20, 12, 48, 36) | box(16, 20, 48, 36) | SQUARE.shifted(60, 60)),
            Instance("pot", SQUARE, Provenance.APPROVED, 0.5, box_only=True),
            Instance("ring", RING),
        )
        assert "tip (point)" in notes

    def test_an_image_without_a_file_of_shapes_is_not_background(self, tmp_path):
        for name in ("a.jpg", "b.jpg"):
            save_scene(tmp_path / name)
        save(tmp_path / "a.json", {"shapes": [], "imagePath": "..\\old\\a.jpg", "imageData": None})
        dataset, notes = read(tmp_path)
        assert (labels_of(dataset), notes) == ({"a.jpg": []}, "Left out, not labelled (1): b.jpg")

    def test_what_is_not_outlined_never_becomes_background(self, tmp_path):
        leaf, line = {"label": "leaf", "points": CORNERS}, {"points": CORNERS, "shape_type": "linestrip"}
        for name, shapes in {
            "line": [line | {"label": "row"}],
            "row": [leaf, line | {"label": "row"}],
            "marked": [leaf, line | {"label": "leaf"}],
            "ignored": [
                leaf,
                {"label": "__ignore__", "points": [[80, 0], [160, 120]], "shape_type": "rectangle"},
            ],
        }.items():
            save_scene(tmp_path / f"{name}.jpg")
            save(tmp_path / f"{name}.json", {"shapes": shapes, "imagePath": f"{name}.jpg"})
        dataset, notes = read(tmp_path)
        assert {s.name: (s.partial, s.labelled_area) for s in dataset.samples} == {
            "row.jpg": (False, None),
            "marked.jpg": (True, None),
            "ignored.jpg": (True, box(0, 0, 80, 120)),
        }
        assert "only points or lines (1): line.jpg" in notes

    def test_another_encoding_is_named(self, tmp_path):
        (tmp_path / "a.json").write_text('{"shapes": [{"label": "杂草"}]}', "gbk")
        with pytest.raises(MaskloopError, match=r"^The labels.*a\.json is not UTF-8 text; save it as UTF-8"):
            read_dataset(tmp_path)


class TestLabelStudio:
    size = (("original_width", 160), ("original_height", 120))
    square = (("points", [[10, 10], [30, 10], [30, 30], [10, 30]]),)

    def result(self, kind, **value):
        return dict(self.size, id="r", type=kind, value=value)

    def test_only_submitted_annotations_count(self, tmp_path):
        polygon = [self.result("polygonlabels", **dict(self.square), polygonlabels=["leaf"])]
        rle = mask_to_rle(RING, SIZE_HW)
        wand = [self.result("magicwand", rle=rle), self.result("labels", rle=rle, labels=["weed"])]
        prompt = [self.result("rectanglelabels", x=1, y=1, width=9, height=9, rectanglelabels=["leaf"])]
        tasks = {
            "polygon": {"annotations": [{"result": wand, "id": 1}, {"result": polygon, "id": 2}]},
            "wand": {"annotations": [{"result": wand}], "predictions": [{"result": polygon}]},
            "empty": {"annotations": [{"result": []}]},
            "prompt": {"annotations": [{"result": prompt}]},
            "skip": {"annotations": [{"result": polygon, "was_cancelled": True}]},
            "draft": {"drafts": [{"result": polygon}]},
            "guess": {"predictions": [{"result": polygon}]},
        }
        for name, task in tasks.items():
            save_scene(tmp_path / "images" / f"{name}.jpg")
            task["data"] = {"photo": f"/data/upload/3/0badf00d-{name}.jpg"}
        dataset, notes = read(file := save(tmp_path / "export.json", list(tasks.values())))
        expected = {
            "polygon.jpg": [("leaf", SQUARE)],
            "wand.jpg": [("weed", RING)],
            "empty.jpg": [],
            "prompt.jpg": [],
        }
        assert labels_of(dataset) == expected
        assert [sample.partial for sample in dataset.samples] == [False, False, False, True]
        assert [line.rpartition(" ")[2] for line in notes.splitlines()] == [
            "skip.jpg",
            "draft.jpg",
            "guess.jpg",
        ]
        guess = read_dataset(file, with_predictions=True).samples[-1]
        assert guess.instances == (Instance("leaf", SQUARE, Provenance.MODEL),)

    @pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
    def test_answers_about_a_region_are_kept(self, tmp_path, format):
        save_scene(tmp_path / "a.jpg")
        results = [
            self.result("polygonlabels", **dict(self.square), polygonlabels=["leaf"]),
            self.result("choices", **dict(self.square), choices=["seedling"]) | {"from_name": "stage"},
            self.result("rating", **dict(self.square), rating=3) | {"from_name": "vigour"},
        ]
        export = save(
            tmp_path / "e.json", [{"data": {"image": "a.jpg"}, "annotations": [{"result": results}]}]
        )
        write_dataset(read_dataset(export), format, tmp_path / "out", notes=(notes := Notes()))
        assert objects_in(tmp_path / "out")[0].attributes == (("stage", "seedling"), ("vigour", 3))
        assert ("stage; vigour" in "".join(notes.summary())) == (format != "coco")

    def test_json_min_pairs_each_shape_with_its_class(self, tmp_path):
        save_scene(tmp_path / "row 1" / "a.jpg")
        shape = dict(self.size + self.square)
        row = {"id": 1, "image": "/data/local-files/?d=farm/row%201/a.jpg", "polygon": [shape]}
        rows = [
            row | {"annotation_id": n, "label": [shape | {"labels": [name]}]}
            for n, name in ((1, "x"), (2, "y"))
        ]
        dataset, _ = read(save(tmp_path / "min" / "export.json", rows), images=tmp_path)
        assert labels_of(dataset) == {"a.jpg": [("y", SQUARE)]}
        assert not dataset.samples[0].partial


@pytest.mark.parametrize(
    ("name", "content", "seems"),
    [
        ("a.json", [{"image": "a.png", "annotations": [{"label": "weed"}]}], "Create ML"),
        ("a.json", {"item": {}, "annotations": []}, "V7 Darwin"),
        ("boxes.csv", "image,x,y", "a table"),
        ("export.zip", "PK", "an archive"),
        ("field.kml", "<kml/>", "a GIS file"),
        ("config.yaml", "epochs: 3", "YAML without the `names`"),
    ],
)
def test_any_other_file_is_called_what_it_seems(tmp_path, name, content, seems):
    with pytest.raises(MaskloopError, match=f"seems to be .*{seems}.*maskloop reads YOLO, COCO"):
        read_dataset(save(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "opening"),
    [("a.json", b"{"), ("a.xml", b"<annotations>"), ("a.geojson", b"{"), ("data.yaml", b"a")],
)
def test_an_oversized_file_is_refused_unread(tmp_path, name, opening):
    with (tmp_path / name).open("wb") as file:
        file.write(opening)
        file.truncate(3_000_000_000)  # sparse
    with pytest.raises(MaskloopError, match=r"(more than|over) [\d,]+ bytes"):
        read_dataset(tmp_path / name)


def test_a_folder_called_test_is_no_test_split(tmp_path):
    save_scene(tmp_path / "test" / "a.jpg")
    file = save(tmp_path / "test" / "labels.json", coco("a.jpg"))
    assert [read_dataset(path).samples[0].split for path in (file, file.parent, tmp_path)] == [
        None,
        None,
        Split.TEST,
    ]


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_conversion_inside_its_source_is_not_taken_for_the_source(tmp_path, format):
    write_dataset(awkward_dataset(tmp_path / "other"), format, tmp_path / "set" / "converted")
    assert len(read_dataset(tmp_path / "set").samples) == 3
    save_scene(tmp_path / "set" / "a.jpg")
    save(tmp_path / "set" / "a.json", {"shapes": [], "imagePath": "a.jpg"})
    for name in ("classes.txt", "notes.txt"):
        save(tmp_path / "set" / name, "leaf")
    assert labels_of(read_dataset(tmp_path / "set")) == {"a.jpg": []}


def test_merging_joins_classes_and_prefers_reviewed_labels(tmp_path):
    reviewed, other = awkward_dataset(tmp_path / "a", 1), awkward_dataset(tmp_path / "b", 1)
    guess = replace(reviewed.samples[0], instances=(Instance("weed", RING, Provenance.MODEL),))
    merged = merge_datasets([replace(reviewed, classes=("weed",), samples=(guess,)), reviewed, other])
    assert merged.classes == ("weed", *reviewed.classes)
    assert merged.samples == (reviewed.samples[0], replace(other.samples[0], name="plot 0-2.jpg"))
