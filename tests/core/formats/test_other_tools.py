import base64
import io
import math
import zlib

import numpy as np
import pytest
from PIL import Image

from maskloop_core.dataset import Instance, Provenance, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import supervisely
from maskloop_core.geometry.rle import mask_to_bounds
from tests.core.formats.files import CORNERS, SQUARE, objects_in, read, save
from tests.shapes import RING, box, save_scene

HOLE = [[20, 16], [30, 16], [30, 20], [20, 20]]
HOLED_SQUARE = SQUARE - box(20, 16, 30, 20)


def points(corners):
    return ";".join(f"{x},{y}" for x, y in corners)


class TestCvat:
    def export(self, folder, shapes):
        save_scene(folder / "images/a.png")
        image = f'<image name="a.png" width="160" height="120">{shapes}</image>'
        return save(folder / "annotations.xml", f'<?xml version="1.0"?><annotations>{image}</annotations>')

    def test_every_shape(self, tmp_path):
        side = RING.box_xyxy.size_hw[0]
        runs = np.diff([0, *mask_to_bounds(RING.shifted(-10, -10), (side, side)), side * side]).tolist()
        shapes = f"""
            <polygon label="background" points="{points(HOLE)}" z_order="1"/>
            <polygon label="weed" points="{points(CORNERS)}" group_id="1">
                <attribute name="stage">2</attribute></polygon>
            <polygon label="weed" points="{points(np.add(CORNERS, 60))}" group_id="1"/>
            <box label="pot" xtl="20" ytl="8" xbr="44" ybr="40" rotation="90" z_order="2" source="auto"/>
            <mask label="ring" rle="{str(runs)[1:-1]}"
                left="10" top="10" width="{side}" height="{side}" z_order="2"/>
            <ellipse label="leaf" cx="100" cy="50" rx="20" ry="10" rotation="90" z_order="2"/>
            <box label="background" xtl="0" ytl="0" xbr="160" ybr="120"/>
            <tag label="sunny"/>"""
        *exact, leaf = objects_in(self.export(tmp_path, shapes).parent)
        assert exact == [
            Instance("weed", HOLED_SQUARE | SQUARE.shifted(60, 60), attributes=(("stage", "2"),)),
            Instance("pot", SQUARE, Provenance.APPROVED, box_only=True),
            Instance("ring", RING),
        ]
        assert leaf.mask.box_xyxy == (90, 30, 110, 70)

    def test_a_project_keeps_subsets_apart_and_an_empty_image_is_no_background(self, tmp_path):
        polygon = f'<polygon label="weed" points="{points(CORNERS)}"/>'
        images = ""
        for subset, shapes in {"Train": polygon, "Validation": polygon, "Test": ""}.items():
            save_scene(tmp_path / "images" / subset / "a.png")
            images += f'<image name="a.png" subset="{subset}">{shapes}</image>'
        labels = "<labels><label><name>weed</name></label><label><name>crop</name></label></labels>"
        save(
            tmp_path / "annotations.xml",
            f"<annotations><meta><project>{labels}</project></meta>{images}</annotations>",
        )
        dataset, notes = read(tmp_path)
        found = [(sample.path.parent.name, sample.split) for sample in dataset.samples]
        assert (dataset.classes, found) == (
            ("weed", "crop"),
            [("Train", Split.TRAIN), ("Validation", Split.VAL)],
        )
        assert "perhaps not labelled" in notes

    def test_tracks_are_dealt_out_to_frames(self, tmp_path):
        save_scene(tmp_path / "images/frame_000007.PNG")
        shapes = "".join(
            f'<polygon frame="{7 + n}" outside="{n}" points="{points(CORNERS)}"/>' for n in (0, 1)
        )
        save(tmp_path / "annotations.xml", f'<annotations><track label="weed">{shapes}</track></annotations>')
        assert objects_in(tmp_path) == (Instance("weed", SQUARE),)

    @pytest.mark.parametrize(
        ("shape", "cause"),
        [
            ('<mask label="a" rle="1, 2" left="0" top="0" width="9" height="9"/>', "does not add up"),
            ('<mask label="a" rle="1" left="0" top="0" width="900000" height="900000"/>', "claims a size"),
            ('<blob label="a"/>', "'blob' is not a known shape"),
            ("<polygon", "not plain, valid XML"),
        ],
    )
    def test_a_refusal_names_the_cause(self, tmp_path, shape, cause):
        with pytest.raises(MaskloopError, match=cause):
            read(self.export(tmp_path, shape))


class TestVia:
    polygon = (("name", "polygon"), ("all_points_x", [16, 48, 48, 16]), ("all_points_y", [12, 12, 36, 36]))

    def entries(self, folder, regions):
        save_scene(folder / "a.jpg")
        return {
            "a.jpg9": {"filename": "a.jpg", "regions": regions},
            "b.jpg9": {"filename": "b.jpg", "regions": []},
        }

    def region(self, shape=polygon, **fields):
        return {"shape_attributes": dict(shape), "region_attributes": fields}

    def test_a_project_with_every_shape(self, tmp_path):
        regions = [
            self.region(label={"weed": True}, stage="2"),
            self.region({"name": "rect", "x": 16, "y": 12, "width": 32, "height": 24}, label="pot"),
            self.region({"name": "circle", "cx": 50, "cy": 50, "r": 10}, label="fruit"),
            self.region(
                {"name": "ellipse", "cx": 50, "cy": 50, "rx": 20, "ry": 10, "theta": math.pi / 2},
                label="leaf",
            ),
            self.region({"name": "point", "cx": 5, "cy": 5}, label="tip"),
        ]
        dataset, notes = read(
            save(tmp_path / "p.json", {"_via_img_metadata": self.entries(tmp_path, regions)})
        )
        weed, pot, fruit, leaf = dataset.samples[0].instances
        assert (weed, pot) == (
            Instance("weed", SQUARE, attributes=(("stage", "2"),)),
            Instance("pot", SQUARE, box_only=True),
        )
        assert (fruit.mask.box_xyxy, leaf.mask.box_xyxy) == ((40, 40, 60, 60), (40, 30, 60, 70))
        assert "tip (point)" in notes
        assert "perhaps not labelled yet (1): b.jpg" in notes

    def test_version_1_without_any_class(self, tmp_path):
        save(tmp_path / "via_region_data.json", self.entries(tmp_path, {"0": self.region()}))
        assert objects_in(tmp_path) == (Instance("object", SQUARE),)

    def test_an_unclear_class_field_is_asked_for(self, tmp_path):
        regions = [self.region(plant="maize", health="good"), self.region(plant="weed", health="bad")]
        file = save(tmp_path / "via.json", self.entries(tmp_path, regions))
        with pytest.raises(MaskloopError, match=r"\(plant, health\); give --class-field plant"):
            read(file)
        with pytest.raises(MaskloopError, match="no field 'kind'; its fields are: plant, health"):
            read(file, class_field="kind")
        assert [instance.label for instance in objects_in(file, class_field="Health")] == ["good", "bad"]


class TestSupervisely:
    def project(self, folder, *objects):
        save_scene(folder / "val/img/a.jpg")
        save(folder / "meta.json", {"classes": [{"title": "weed"}, {"title": "ring"}, {"title": "pot"}]})
        save(folder / "val/ann/a.jpg.json", {"size": {"height": 120, "width": 160}, "objects": objects})
        return folder

    def bitmap(self, png):
        data = base64.b64encode(zlib.compress(png)).decode()
        return {"classTitle": "ring", "geometryType": "bitmap", "bitmap": {"origin": [10, 10], "data": data}}

    def test_holes_bitmaps_tags_and_boxes_that_repeat_an_outline(self, tmp_path):
        patch = Image.fromarray(RING.crop().view(np.uint8))
        patch.putpalette([0, 0, 0, 255, 255, 255])
        patch.save(png := io.BytesIO(), "PNG", transparency=0)
        weed = {"classTitle": "weed", "geometryType": "polygon", "tags": [{"name": "sick", "value": None}]}
        objects = (
            weed | {"points": {"exterior": CORNERS, "interior": [HOLE]}},
            weed | {"geometryType": "rectangle", "points": {"exterior": [[16, 12], [48, 36]]}},
            self.bitmap(png.getvalue()),
            {"classTitle": "pot", "geometryType": "rectangle", "points": {"exterior": [[90, 90], [99, 99]]}},
        )
        dataset, notes = read(self.project(tmp_path, *objects) / "meta.json")
        assert (dataset.classes, dataset.samples[0].split, notes) == (("weed", "ring", "pot"), Split.VAL, "")
        assert dataset.samples[0].instances == (
            Instance("weed", HOLED_SQUARE, attributes=(("sick", True),)),
            Instance("ring", RING),
            Instance("pot", box(90, 90, 100, 100), box_only=True),
        )

    def test_a_bitmap_that_unpacks_too_far_is_refused(self, tmp_path):
        with pytest.raises(MaskloopError, match="a bitmap has more than"):
            read(self.project(tmp_path, self.bitmap(bytes(supervisely.MAX_BITMAP_BYTES + 9999))))


def test_isat_joins_groups_and_cuts_holes_by_layer(tmp_path):
    save_scene(tmp_path / "a.jpg")
    objects = [
        {"category": "__background__", "group": 0, "layer": 3.0, "segmentation": HOLE},
        {"category": "weed", "group": 1, "layer": 1.0, "segmentation": CORNERS},
        {"category": "weed", "group": 1, "layer": 2.0, "segmentation": np.add(CORNERS, 60).tolist()},
        {"category": "weed", "group": 2, "layer": 4.0, "segmentation": HOLE, "note": "young"},
    ]
    save(tmp_path / "a.json", {"info": {"description": "ISAT", "name": "a.jpg"}, "objects": objects})
    assert objects_in(tmp_path) == (
        Instance("weed", HOLED_SQUARE | SQUARE.shifted(60, 60)),
        Instance("weed", SQUARE - HOLED_SQUARE, attributes=(("note", "young"),)),
    )
