"""Whole runs of `maskloop up`, between which its folders, its release and its luck change."""

import json
import os
import random
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from maskloop.launch.own_project import OwnProject
from maskloop.launch.up import with_models
from maskloop.settings import load_settings
from maskloop.workspace import Workspace
from tests.rasters import UTM, write_raster
from tests.stack import MASKLOOP, descendants, eventually, maskloop, running, start_up
from tests.studio_client import StudioClient
from tests.workspaces import copy_database, draw, exported, pixels, run, save_photo, save_photos, shown

NO_ROUNDS = {"MASKLOOP_BATCH": "1000"}


def status_after_sync(up, images):
    def synced():
        status = json.loads(run("status", "--json", "--workspace", up.workspace))
        labels = [project["labels"] for project in status["projects"]]
        return status["workers"] and labels and labels[0] and labels[0]["images"] == images and status

    return eventually(synced)


def test_a_released_workspace_opens_whole_and_then_travels(up, released, tmp_path, capfd):
    home = tmp_path / "mine" / "bananas"
    photos, workspace = save_photos(home / "photos", [1, 2, 3, 4]), copy_database(up, home / "workspace")
    noise = np.random.default_rng(0).integers(1, 255, (120, 1200, 3), np.uint8)
    write_raster(home / "photos" / "field.tif", noise, **UTM)
    command = [*MASKLOOP, "up", home / "photos", "--labels", "soy,weed", "--bands", "3,2,1"]
    command += ["--workspace", workspace, "--no-browser", "--json"]
    with running(command, released | NO_ROUNDS, stdout=subprocess.PIPE) as process:
        old = json.loads(process.stdout.readline())
        studio, project_id = StudioClient(old["label_studio_url"], old["api_key"]), old["project_id"]
        *photo_ids, deleted, tile_id, _ = before = shown(studio, project_id)
        labels = {before[id]: [draw(studio, project_id, id, "weed")] for id in photo_ids[:2]}
        labels[before[tile_id]] = [draw(studio, project_id, tile_id, size_hw=(120, 600))]
        studio.request("DELETE", f"/api/tasks/{deleted}/")
        del before[deleted]
        maskloop("export", "--format", "coco", "--out", home / "out", "--workspace", workspace, env=released)
    assert json.loads((workspace / "studio" / "project.json").read_text())["version"] == 1
    splits = json.loads((home / "out" / "maskloop.json").read_text())["images"]
    for summary in workspace.glob("state/projects/*/labels.json"):
        summary.unlink()  # so that its return marks a sync by today's code
    capfd.readouterr()

    with start_up(workspace, "--detector", "yolo", env=NO_ROUNDS) as upgraded:
        assert (upgraded.project_id, shown(upgraded.studio, project_id)) == (project_id, before)
        status = status_after_sync(upgraded, 3)
        assert status["problems"] == status["projects"][0]["problems"] == []
        assert exported(workspace, home / "out") == labels
    assert json.loads((home / "out" / "maskloop.json").read_text())["images"] == splits
    assert "does not answer" not in capfd.readouterr().err

    copy = shutil.copytree(workspace, tmp_path / "colleague" / "workspace")  # which follows links
    shutil.rmtree(tmp_path / "mine")
    with start_up(copy, env=NO_ROUNDS) as copied:
        assert shown(copied.studio, project_id) == before
        assert exported(copy, tmp_path / "out") == labels
        assert "yolo" in {each.environ().get("MASKLOOP_DETECTOR") for each in descendants(copied.process)}
    assert "missing" not in capfd.readouterr().err
    assert not any(path.exists() for path in photos)


def test_a_prelabeller_is_remembered_until_a_detector_is_named(tmp_path):
    workspace = Workspace(tmp_path)
    OwnProject(id=1, prelabeller=tmp_path / "run").save(OwnProject.path(workspace))
    error = maskloop("up", "--workspace", tmp_path, check=False).stderr
    assert f"{tmp_path / 'run'} holds no model" in error
    assert "The project was started with it" in error
    assert with_models(load_settings(detector="default"), "yolo", tmp_path / "run").prelabeller is None


class Season:
    """A simulated user, who does things at random and remembers what they have submitted on which pixels."""

    def __init__(self, seed, up, folder, stack):
        self.rng, self.stack, self.out = random.Random(seed), stack, folder / "out"
        self.home = folder / "home"
        self.photos = save_photos(self.home / "photos", range(6))[0].parent
        copy_database(up, self.home / "workspace")
        self.submitted, self.classes, self.turn = {}, ["soy", "weed"], 0
        self.start()

    def start(self):
        arguments = self.photos, "--labels", "soy,weed"
        self.up = self.stack.enter_context(start_up(self.home / "workspace", *arguments, env=NO_ROUNDS))
        served = list(shown(self.up.studio, self.up.project_id).values())
        assert all(served.count(pixels(path)) == 1 for path in self.photos.iterdir())

    def label(self):
        served = shown(self.up.studio, self.up.project_id)
        if open_ids := [id for id, seen in served.items() if seen and seen not in self.submitted]:
            task_id, label, x = (
                self.rng.choice(open_ids),
                self.rng.choice(self.classes),
                self.rng.randint(20, 100),
            )
            self.submitted[served[task_id]] = [draw(self.up.studio, self.up.project_id, task_id, label, x)]

    def rename_class(self):
        old, new = self.classes.pop(0), f"class {self.turn}"
        run("classes", "rename", old, new, "--workspace", self.up.workspace)
        self.classes.append(new)
        for objects in self.submitted.values():
            objects[:] = [(new if label == old else label, box) for label, box in objects]

    def rename_photo(self):
        self.rng.choice(sorted(self.photos.iterdir())).rename(self.photos / f"renamed {self.turn}.jpg")

    def move_folder(self):
        self.photos = shutil.move(self.photos, self.home / f"disk {self.turn}" / "100MEDIA")

    def overwrite(self):
        """Pixels that are destroyed before any sync has seen their labels are beyond saving."""
        status_after_sync(self.up, len(self.submitted))
        save_photo(self.rng.choice(sorted(self.photos.iterdir())), 100 + self.turn)

    def kill(self):
        processes = [psutil.Process(self.up.process.pid), *descendants(self.up.process)]
        for process in processes:
            process.kill()
        self.stack.close()
        eventually(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes))
        self.start()

    def restart_elsewhere(self):
        self.stack.close()
        home = self.home.rename(self.home.with_name(f"home {self.turn}"))
        self.home, self.photos = home, home / self.photos.relative_to(self.home)
        self.start()


@pytest.mark.slow
def test_whatever_happens_an_export_holds_the_submitted_objects_on_their_pixels(up, tmp_path):
    """Set SEED to try another season."""
    with ExitStack() as stack:
        season = Season(int(os.environ.get("SEED", 0)), up, tmp_path, stack)
        steps = ["label"] * 9 + ["rename_class", "rename_photo", "move_folder", "overwrite"] * 2
        steps += ["kill", "restart_elsewhere"]
        for step in ["label", *season.rng.sample(steps, len(steps)), "kill", "label"]:
            season.turn += 1
            getattr(season, step)()
            assert exported(season.up.workspace, season.out) == season.submitted, (season.turn, step)
    assert len(season.submitted) >= 3
