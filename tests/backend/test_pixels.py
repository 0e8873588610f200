"""Labels stay on their pixels whatever happens to the files, in one real Label Studio that keeps running."""

import logging
import shutil
from dataclasses import dataclass

import httpx
import numpy as np
import pillow_heif
import pytest
import rasterio
from PIL import ExifTags, Image

from maskloop.launch.own_project import saved_project
from maskloop.launch.own_studio import start_own_studio
from maskloop.launch.project import UpOptions, checked, set_up_project
from maskloop.loop.registry import Registry
from maskloop.settings import Settings, connected, load_settings
from maskloop.studio.access import StudioAccess
from maskloop.studio.tasks import Tasks
from maskloop.workspace import Connection, Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.placement import read_placement
from maskloop_core.progress import silent
from tests.rasters import UTM, write_raster
from tests.shapes import scene
from tests.studio_client import StudioClient
from tests.videos import write_video
from tests.workspaces import copy_database, draw, exported, pixels, run, save_photo, save_photos, shown


@dataclass
class Lab:
    """`up` without its processes."""

    workspace: Workspace
    studio: StudioClient
    settings: Settings
    project_id: int = 0

    def up(self, folder=None, classes=("soy",), **options):
        options = checked(
            UpOptions(folder, classes, **options), saved_project(self.workspace), self.workspace
        )
        self.project_id, added = set_up_project(self.studio, self.settings, options, silent)
        return added

    def shown(self):
        return shown(self.studio, self.project_id)

    def label(self, path, **options):
        """Label the task that shows this file, and return what an export must then hold."""
        (task_id,) = (id for id, seen in self.shown().items() if seen == pixels(path))
        return {pixels(path): [draw(self.studio, self.project_id, task_id, **options)]}

    def sync(self):
        project = StudioAccess(self.settings).chosen_project(self.project_id)
        return project.labels(project.config())

    def exported(self, out, *options):
        return exported(self.workspace.root, out, "--project", self.project_id, *options)


@pytest.fixture(scope="module")
def own(up, tmp_path_factory):
    workspace = Workspace(copy_database(up, tmp_path_factory.mktemp("pixels") / "workspace"))
    with start_own_studio(workspace) as own:
        own.wait_until_ready()
        yield own


@pytest.fixture
def lab(own, caplog):
    caplog.set_level(logging.INFO, "maskloop")
    workspace, url, api_key = own.workspace, own.account.studio_url, own.account.api_key
    connection = Connection(
        label_studio_url=url, api_key=api_key, project_id=0, backend_url="", own_studio=True
    )
    workspace.remember(connection)
    yield Lab(
        workspace, StudioClient(url, api_key), connected(load_settings(workspace=workspace.root), connection)
    )
    (workspace.studio / "project.json").unlink(missing_ok=True)
    for folder in (workspace.served_images, workspace.state, workspace.cache):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("second_disk", ["disk2", "disk1"])
def test_another_card_with_the_same_names_gets_tasks_of_its_own(lab, tmp_path, second_disk, caplog):
    first = save_photos(tmp_path / "disk1" / "100MEDIA", [1, 2])
    lab.up(first[0].parent)
    labels, first_pixels = lab.label(first[0]), set(map(pixels, first))
    lab.sync()
    unplugged = shutil.move(tmp_path / "disk1", tmp_path / "drawer" / "card")

    second = save_photos(tmp_path / second_disk / "100MEDIA", [3, 4])
    assert lab.up(second[0].parent) == 2
    assert ("100MEDIA is missing" if second_disk == "disk2" else "have been overwritten") in caplog.text
    assert lab.exported(tmp_path / "out") == labels
    labels |= lab.label(second[0], x=70)
    assert lab.exported(tmp_path / "out") == labels

    lab.up(unplugged / "100MEDIA")
    assert sorted(lab.shown().values()) == sorted(first_pixels | set(map(pixels, second)))
    assert lab.exported(tmp_path / "out") == labels


def turn_by_flag(path):
    """Rotate as photo viewers do, leaving the coded pixels as they are."""
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    add_exif(path, exif)


def add_exif(path, exif):
    segment, jpeg = exif.tobytes(), path.read_bytes()
    path.write_bytes(jpeg[:2] + b"\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment + jpeg[2:])


@pytest.mark.parametrize("change", [turn_by_flag, lambda path: save_photo(path, 9)])
def test_a_changed_photo_never_gets_the_old_outlines(lab, tmp_path, change):
    synced, unsynced, untouched = photos = save_photos(tmp_path / "photos", [1, 2, 3])
    lab.up(synced.parent)
    labels = lab.label(synced)
    lab.sync()
    late, original = lab.label(unsynced), unsynced.read_bytes()
    for path in photos:
        change(path)

    assert list(lab.shown().values()) == [*labels, None, None]
    assert lab.exported(tmp_path / "out") == labels
    assert "DJI_0002.JPG has been overwritten" in (tmp_path / "out" / "report.txt").read_text()
    assert lab.up() == 3
    assert list(lab.shown().values()) == [*labels, None, *map(pixels, photos)]
    assert untouched.exists()

    unsynced.write_bytes(original)
    assert lab.exported(tmp_path / "out") == labels | late


def test_tasks_follow_renamed_moved_copied_and_geotagged_photos(lab, tmp_path, caplog):
    photos = save_photos(tmp_path / "season" / "photos", [1, 2, 3])
    lab.up(photos[0].parent)
    labels, before = lab.label(photos[0]), lab.shown()

    (exif := Image.Exif())[ExifTags.Base.Artist] = "a surveyor"
    add_exif(photos[0], exif)
    photos[1].rename(photos[2].with_name("swap.JPG"))
    photos[2].rename(photos[1])
    assert (lab.up(), lab.shown()) == (0, before)
    (tmp_path / "season" / "photos").rename(tmp_path / "season" / "north")
    assert (lab.up(), lab.shown()) == (0, before)
    (tmp_path / "season").rename(tmp_path / "2026")
    assert (lab.up(), lab.shown()) == (0, before)
    assert "missing" not in caplog.text

    far = shutil.move(tmp_path / "2026", tmp_path / "archive" / "fields" / "2026")
    assert (lab.up(), set(lab.shown().values())) == (0, {None})
    assert f"The folder {tmp_path / '2026' / 'north'} is missing" in caplog.text
    caplog.clear()
    assert (lab.up(far / "north"), lab.shown()) == (0, before)
    assert (lab.up(shutil.copytree(far, tmp_path / "backup")), lab.shown()) == (0, before)
    assert "missing" not in caplog.text
    assert lab.exported(tmp_path / "out") == labels


def test_a_deleted_task_stays_deleted_and_twins_keep_a_task_each(lab, tmp_path):
    photos = save_photos(tmp_path / "photos", [1, 1, 2])
    assert lab.up(photos[0].parent) == 3
    Tasks(lab.studio, lab.project_id).delete([max(lab.shown())])
    assert lab.up(photos[0].parent.rename(tmp_path / "renamed")) == 0
    assert list(lab.shown().values()) == [pixels(tmp_path / "renamed" / photos[0].name)] * 2


def test_a_start_that_is_killed_while_adding_tasks_is_finished_by_the_next(lab, tmp_path, monkeypatch):
    photos, add = save_photos(tmp_path / "photos", [1, 2, 3]), Tasks.add

    def add_one_and_die(tasks, new):
        add(tasks, new[:1])
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Tasks, "add", add_one_and_die)
        with pytest.raises(KeyboardInterrupt):
            lab.up(photos[0].parent)
    assert (lab.up(), list(lab.shown().values())) == (2, list(map(pixels, photos)))


def test_missing_photos_do_not_gut_an_export(lab, tmp_path):
    photos = save_photos(tmp_path / "photos", [1, 2])
    lab.up(photos[0].parent)
    labels = lab.label(photos[0])
    assert lab.exported(tmp_path / "out") == labels
    lab.label(photos[1])
    shutil.rmtree(tmp_path / "photos")
    manifest = (tmp_path / "out" / "maskloop.json").stat()

    with pytest.raises(MaskloopError, match=r"Nothing is exported.*DJI_0002.JPG is missing"):
        lab.exported(tmp_path / "out")
    assert (tmp_path / "out" / "maskloop.json").stat().st_ino == manifest.st_ino
    assert lab.exported(tmp_path / "out", "--skip-missing") == labels


def test_a_count_refuses_missing_photos_and_learns_what_no_worker_has(lab, tmp_path):
    photos = save_photos(tmp_path / "photos", [1, 2])
    lab.up(photos[0].parent)
    lab.label(photos[0])
    photos[1].unlink()
    predict = ("predict", lab.workspace.root, "--project", lab.project_id, "--out", tmp_path / "out")

    with pytest.raises(MaskloopError, match=r"Nothing is counted.* 1 of the 2 .*DJI_0002.JPG is missing"):
        run(*predict)
    assert not (tmp_path / "out").exists()
    for _ in range(2):
        assert "1 instances in 1 images" in run(*predict, "--skip-missing")
    (project,) = lab.workspace.projects()
    assert [each.images for each in Registry(project.rounds).rounds()] == [1]


def test_a_raster_keeps_its_tasks_through_new_tags_and_its_bands_through_a_bare_start(lab, tmp_path):
    (tmp_path / "flights").mkdir()
    noise = np.random.default_rng(0).integers(1, 255, (120, 1200, 3), np.uint8)
    field = write_raster(tmp_path / "flights" / "field.tif", noise, **UTM)
    assert lab.up(field.parent, bands=(3, 2, 1)) == 2
    before = lab.shown()
    draw(lab.studio, lab.project_id, min(before), size_hw=(120, 600))
    assert lab.up() == 0

    with rasterio.open(field, "r+") as raster:
        raster.update_tags(pilot="somebody")
        raster.crs = "EPSG:32633"
    assert (lab.up(), lab.shown()) == (0, before)
    (task,) = lab.sync()
    assert "33N" in read_placement(task.samples[0].path).source.crs_wkt
    assert len(list(lab.workspace.served_images.glob("maskloop-tiles/*/*"))) == 2
    with pytest.raises(MaskloopError, match="in the bands 3,2,1"):
        lab.up(bands=(1, 2, 3))


def test_up_says_that_it_joins_and_refuses_another_shape(lab, tmp_path, caplog):
    lab.up(save_photo(tmp_path / "north" / "a.jpg", 1).parent, shape="bitmask")
    assert "Joining" not in caplog.text
    south = save_photo(tmp_path / "south" / "a.jpg", 2).parent
    with pytest.raises(MaskloopError, match="have the shape bitmask, not polygon"):
        lab.up(south, shape="polygon")
    assert (lab.up(), lab.up(south)) == (0, 1)
    assert f'Joining project {lab.project_id}, "north (maskloop)"' in caplog.text


def test_two_workspaces_share_a_browser_without_logging_each_other_out(up, own):
    with httpx.Client() as browser:  # like a browser's, its cookies ignore the port
        for url in (urls := (up.label_studio_url, own.account.studio_url)):
            browser.get(f"{url}/user/login/")
            form = {
                "email": up.email,
                "password": up.password,
                "csrfmiddlewaretoken": browser.cookies["csrftoken"],
            }
            browser.post(f"{url}/user/login/", data=form)
        assert [browser.get(f"{url}/api/current-user/whoami").status_code for url in urls] == [200, 200]


def test_single_files_phone_photos_and_videos_are_added_and_the_rest_is_named(lab, tmp_path, caplog):
    raster = write_raster(tmp_path / "field.tif", scene(0), **UTM)
    (tmp_path / "private.txt").write_text("not for Label Studio")
    assert (lab.up(raster), lab.up(raster), lab.up()) == (1, 0, 0)
    assert lab.studio.http.get("/data/local-files/?d=field/private.txt").status_code == 404

    (photos := tmp_path / "photos").mkdir()
    (photos / "day 2").symlink_to(save_photo(tmp_path / "card" / "a.jpg", 1).parent)
    pillow_heif.from_pillow(Image.fromarray(scene(2))).save(photos / "b.HEIC")
    write_video(photos / "c.mp4", [scene(3)] * 6 + [scene(4)] * 6)
    (photos / "d.DNG").touch()
    assert lab.up(photos) == 4
    assert all(lab.shown().values())
    assert "d.DNG" in caplog.text
