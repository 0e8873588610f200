import json

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.formats import read_dataset, write_dataset
from maskloop_core.geo.viewable import viewable_images
from maskloop_core.images import read_rgb, read_size_hw
from maskloop_core.images.gathering import find_media, with_frames
from maskloop_core.images.video import Video, distinct_frames, video_of
from maskloop_core.notes import Notes
from maskloop_core.splits import assign_splits
from tests.rasters import write_raster
from tests.shapes import RING, SIZE_HW, save_scene, scene
from tests.videos import walk, write_video


def number_of(frame):
    return int(frame.stem[-6:])


def test_a_heic_photo_is_upright_and_becomes_a_jpeg(tmp_path):
    pillow_heif.register_heif_opener()
    stored = Image.fromarray(scene(0))
    stored.getexif()[ExifTags.Base.Orientation] = 6
    stored.save(photo := tmp_path / "IMG_1.HEIC", exif=stored.getexif().tobytes(), quality=95)
    (shown,) = viewable_images(photo, tmp_path / "shown")
    assert (read_size_hw(photo), shown.name) == ((160, 120), "IMG_1_heic.jpg")
    assert np.abs(read_rgb(shown).astype(int) - np.rot90(scene(0), -1)).mean() < 10


@pytest.mark.parametrize("channels", [1, 3])
def test_a_12_bit_png_gets_the_stretch_of_a_tiff(tmp_path, channels):
    pixels = scene(0)[..., :channels].astype(np.uint16) * 16
    cv2.imwrite(str(png := tmp_path / "a.png"), pixels[..., ::-1])
    expected = read_rgb(write_raster(tmp_path / "b.tif", pixels))
    assert expected.mean() > 100
    sample = Sample(png.name, png, SIZE_HW, (Instance("leaf", RING),))
    write_dataset(Dataset(("leaf",), (sample,)), "coco", tmp_path / "out")
    assert (read_rgb(png) == expected).all()
    assert (cv2.imread(str(tmp_path / "out/images/a.png"))[..., ::-1] == expected).all()
    assert viewable_images(png, tmp_path / "shown")[0].suffix == ".jpg"


def test_a_video_gives_sharp_frames_that_differ(tmp_path):
    numbers = list(map(number_of, distinct_frames(write_video(tmp_path / "walk.mp4", walk(0, 40)), tmp_path)))
    assert [number % 3 for number in numbers] == [0] * len(numbers)
    assert 3 < min(np.diff(numbers)) <= max(np.diff(numbers)) < 10
    assert len(distinct_frames(write_video(tmp_path / "still.mp4", [scene(0)] * 20), tmp_path)) == 1


def test_the_frames_of_a_video_share_a_split(tmp_path):
    videos = [write_video(tmp_path / f"row {n}.mp4", walk(n, 25)) for n in range(4)]
    samples = (Sample(f.name, f, SIZE_HW) for _, f in with_frames(videos, tmp_path, Notes()))
    pairs = {(video_of(s.name), s.split) for s in assign_splits(Dataset((), tuple(samples))).samples}
    assert (len(pairs), len({split for _, split in pairs})) == (4, 3)


def test_predicted_frames_are_read_from_their_video(tmp_path):
    video = write_video(tmp_path / "walk.mp4", walk(0, 9))
    images = [{"id": number, "file_name": f"walk.mp4#{number}"} for number in (6, 3, 99)]
    (tmp_path / "a.json").write_text(json.dumps({"images": images, "categories": [], "annotations": []}))
    samples = read_dataset(tmp_path / "a.json", notes=(notes := Notes())).samples
    assert [sample.name for sample in samples] == ["walk_frame000006.jpg", "walk_frame000003.jpg"]
    assert np.abs(read_rgb(samples[1].path).astype(int) - Video(video).frame(3)).mean() < 5
    assert "no readable frame 99" in notes.summary()[0]


def test_every_file_is_taken_or_named(tmp_path):
    photos, notes = tmp_path / "photos", Notes()
    own, linked = save_scene(photos / "a.jpg"), save_scene(tmp_path / "card" / "b.jpg")
    save_scene(photos / "workspace" / "cache.jpg")
    for name, target in {
        "day 2": linked.parent,
        "again": photos,
        "up": tmp_path,
        "lost": tmp_path / "x",
    }.items():
        (photos / name).symlink_to(target)
    for name in ("c.DNG", "notes.txt", "d.mp4", ".hidden.jpg"):
        (photos / name).write_text("x")
    media = find_media(photos, notes, [photos / "workspace"])
    assert [image for _, image in with_frames(media, tmp_path, notes)] == [own, photos / "day 2" / "b.jpg"]
    assert [subject for (subject,) in notes.subjects.values()] == [
        "c.DNG",
        "lost",
        "notes.txt",
        "d.mp4 cannot be read as a video.",
    ]
    assert find_media(own, notes) == [own]
