import numpy as np
import pytest
from PIL import Image

from maskloop_core.dataset import Instance, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.reading import NoLabelsError
from tests.core.formats.files import objects_in, read, save
from tests.shapes import IN_CORNER, RING, SIZE_HW, box, save_scene, scene

BOTH = RING.to_array(SIZE_HW) | IN_CORNER.to_array(SIZE_HW)
TWO_VALUES = (RING.to_array(SIZE_HW) + 2 * IN_CORNER.to_array(SIZE_HW)).astype(np.uint8)
COLOURS = np.array([(0, 0, 0), (0, 200, 0), (255, 0, 0)], np.uint8)


def folder_with(folder, mask, image_name="images/a.jpg", mask_name="masks/a.png", **options):
    save_scene(folder / image_name)
    (folder / mask_name).parent.mkdir(parents=True, exist_ok=True)
    (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(folder / mask_name, **options)
    return folder


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("a.jpg", "a_mask.png"),
        ("img/IMG_001.JPG", "Ground Truth/mask001.tif"),
        ("segmentation/images/a.jpg", "segmentation/labels/a.jpg.png"),
        ("photos/a.jpg", "annotations/a_L.gif"),
    ],
)
def test_masks_find_their_images(tmp_path, image_name, mask_name):
    folder_with(tmp_path, BOTH.astype(np.uint8) * 255, image_name, mask_name)
    assert objects_in(tmp_path) == (Instance("object", RING), Instance("object", IN_CORNER))


@pytest.mark.parametrize(
    "mask",
    [
        BOTH,
        BOTH.astype(np.uint8),
        BOTH.astype(np.uint16) * 65535,
        BOTH[..., None] * COLOURS[2],
        BOTH[..., None] * np.array([0, 0, 0, 255], np.uint8),
        with_palette(~BOTH, [(255, 255, 255), (0, 0, 0)]),
    ],
)
def test_every_binary_mask_gives_the_same_objects(tmp_path, mask):
    assert [instance.mask for instance in objects_in(folder_with(tmp_path, mask))] == [RING, IN_CORNER]


def test_a_binary_mask_survives_jpeg(tmp_path):
    folder_with(tmp_path, BOTH.astype(np.uint8) * 255, mask_name="masks/a.jpg", quality=75)
    assert [instance.mask for instance in objects_in(tmp_path)] == [RING, IN_CORNER]


def test_polarity_is_asked_for_even_beside_a_list_of_names(tmp_path):
    save(folder_with(tmp_path, ~BOTH) / "classes.txt", "background\nplant\n")
    with pytest.raises(MaskloopError, match=r"255 \(\d+%\), 0 .*--masks '255=background,0=NAME'"):
        read(tmp_path)
    assert objects_in(tmp_path, masks="0=plant, 255=background")[0] == Instance("plant", RING)


@pytest.mark.parametrize(
    ("mask", "meaning"),
    [
        (TWO_VALUES, "1=crop,2=weed"),
        (TWO_VALUES.astype(np.uint16) * 300, "300=crop,600=weed"),
        (COLOURS[TWO_VALUES], "#00c800=crop,#FF0000=weed"),
        (with_palette(TWO_VALUES, COLOURS), "1=crop,2=weed"),
        (with_palette(2 - TWO_VALUES, COLOURS[::-1]), "#00c800=crop,#ff0000=weed"),
    ],
)
def test_classes_or_objects_is_asked_for(tmp_path, mask, meaning):
    with pytest.raises(MaskloopError, match="or with --masks instances=NAME"):
        read(folder_with(tmp_path, mask))
    assert objects_in(tmp_path, masks=meaning) == (Instance("crop", RING), Instance("weed", IN_CORNER))
    assert {i.mask for i in objects_in(tmp_path, masks="instances=tree")} == {RING, IN_CORNER}


def test_a_list_of_names_settles_it_and_void_is_not_background(tmp_path):
    values = TWO_VALUES.copy()
    values[:80, 100:] = values[:, 80] = 255
    save(folder_with(tmp_path, values) / "classes.txt", "background\ncrop\nweed\n")
    (sample,) = read(tmp_path)[0].samples
    assert sample.instances == (Instance("crop", RING), Instance("weed", IN_CORNER))
    assert (sample.partial, sample.labelled_area) == (True, box(0, 0, 160, 120) - box(100, 0, 160, 80))


def test_many_touching_objects_are_plainly_instances(tmp_path):
    values = np.zeros(SIZE_HW, np.uint16)
    values[:40, :80] = np.arange(1, 801).reshape(20, 40).repeat(2, 0).repeat(2, 1)
    assert [instance.mask.area for instance in objects_in(folder_with(tmp_path, values))] == [4] * 800


def test_splits_keep_namesakes_apart_and_strays_are_named(tmp_path):
    for split in ("train", "val"):
        folder_with(tmp_path, BOTH, f"images/{split}/a.jpg", f"masks/{split}/a.png")
    folder_with(tmp_path, BOTH, "images/val/b.jpg", "masks/val/c.png")
    for given in (tmp_path, tmp_path / "masks"):
        dataset, notes = read(given)
        assert [(s.path.parent.name, s.split) for s in dataset.samples] == [
            ("train", Split.TRAIN),
            ("val", Split.VAL),
        ]
        assert "image not found (1): c.png\nLeft out, not labelled (1): b.jpg" in notes


def test_any_folder_is_of_masks_if_the_images_are_given(tmp_path):
    folder_with(tmp_path, BOTH, "north/a.jpg", "painted/a.png")
    with pytest.raises(NoLabelsError):
        read(tmp_path)
    assert len(objects_in(tmp_path / "painted", images=tmp_path / "north")) == 2


@pytest.mark.parametrize(
    ("mask", "meaning", "cause"),
    [
        (np.random.default_rng(0).integers(0, 3000, SIZE_HW, np.uint16), None, "values, as after smoothing"),
        (scene(0)[..., 0], None, "say what they mean"),
        (TWO_VALUES, "1=crop", "add 2=NAME to --masks"),
        (TWO_VALUES, "crop", "--masks cannot take 'crop'"),
        (TWO_VALUES[:50], "instances", "labelled at 160x50"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, mask, meaning, cause):
    with pytest.raises(MaskloopError, match=cause):
        read(folder_with(tmp_path, mask), masks=meaning)
