"""Label Studio's own Export button, in the Label Studio that `up` runs."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from maskloop.studio.templates import label_config
from maskloop_core.geometry.polygons import ring_to_mask
from tests.field import CLASSES, LEAF, OTHER_LEAF, SIZE_HW, A, as_results

OBJECTS = {"a": ("weed", A), "leaves": ("crop", LEAF | OTHER_LEAF)}
PARTLY = {
    "from_name": "completeness",
    "to_name": "image",
    "type": "choices",
    "value": {"choices": ["partly labelled"]},
}


@pytest.fixture(scope="module", params=["polygon", "bitmask"])
def export(request, up, field, tmp_path_factory):
    """Export a project that has a turned photo with two annotations, and a partly labelled image."""
    config, turned, exif = (
        label_config(CLASSES, request.param),
        tmp_path_factory.mktemp("turned"),
        Image.Exif(),
    )
    exif[0x0112] = 6
    Image.open(field).transpose(Image.Transpose.ROTATE_90).save(turned / "turned.jpg", exif=exif)
    with up.project(config, connected=True) as project_id:
        whole, partial = up.upload(project_id, turned / "turned.jpg", field)
        first_try, final = as_results({"a": ("crop", A)}, config), as_results(OBJECTS, config)
        for task_id, results in (whole, first_try), (whole, final), (partial, [*first_try, PARTLY]):
            up.studio.request("POST", f"/api/tasks/{task_id}/annotations/", json={"result": results})

        def export(format):
            answer = up.studio.http.get(f"/api/projects/{project_id}/export", params={"exportType": format})
            return zipfile.ZipFile(io.BytesIO(answer.raise_for_status().content))

        yield export


def assert_true_to_the_labels(labels, rings):
    assert labels == [label for label, _ in OBJECTS.values()]
    for ring, (_, mask) in zip(rings, OBJECTS.values(), strict=True):
        assert ring_to_mask(ring, SIZE_HW).iou(mask) > 0.95


@pytest.mark.parametrize("format", ["COCO", "COCO_WITH_IMAGES"])
def test_coco_holds_the_objects_and_names_what_is_left_out(export, format):
    archive = export(format)
    coco = json.loads(archive.read("result.json"))
    names = {category["id"]: category["name"] for category in coco["categories"]}
    assert [(image["height"], image["width"]) for image in coco["images"]] == [SIZE_HW]
    labels = [names[each["category_id"]] for each in coco["annotations"]]
    assert_true_to_the_labels(labels, [each["segmentation"][0] for each in coco["annotations"]])
    assert b"field.jpg: it is partly labelled" in archive.read("left-out.log")


def test_yolo_holds_the_objects(export):
    archive = export("YOLO_WITH_IMAGES")
    (labels_file,) = (name for name in archive.namelist() if name.startswith("labels/") and name != "labels/")
    assert labels_file.replace("labels/", "images/").replace(".txt", ".jpg") in archive.namelist()
    names = archive.read("classes.txt").decode().splitlines()
    assert names == list(CLASSES)
    rows = [np.array(line.split(), float) for line in archive.read(labels_file).decode().splitlines()]
    rings = [row[1:].reshape(-1, 2) * SIZE_HW[::-1] for row in rows]
    assert_true_to_the_labels([names[int(row[0])] for row in rows], rings)


def test_voc_holds_their_boxes(export):
    archive = export("VOC")
    (name,) = (name for name in archive.namelist() if name.endswith(".xml"))
    assert archive.read(name).count(b"<bndbox>") == len(OBJECTS)
