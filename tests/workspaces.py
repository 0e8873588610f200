"""Workspaces with a Label Studio of their own, and a simulated labeller who sees only what it serves."""

import io
import shutil
import sqlite3
from contextlib import closing

import cv2
import numpy as np
from PIL import Image, ImageOps
from typer.testing import CliRunner

from maskloop.cli import app
from maskloop_core.dataset import Instance
from maskloop_core.formats import read_dataset
from maskloop_core.images import read_rgb
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.results import instance_to_results
from tests.rasters import disc


def copy_database(up, workspace):
    """A copy of a database that is already migrated saves half a minute."""
    (workspace / "studio").mkdir(parents=True)
    shutil.copy(up.workspace / "studio" / "account.json", workspace / "studio")
    with (
        closing(sqlite3.connect(up.workspace / "studio" / "label_studio.sqlite3")) as source,
        closing(sqlite3.connect(workspace / "studio" / "label_studio.sqlite3")) as copy,
    ):
        source.backup(copy)
    return workspace


def run(*arguments):
    """Run a command in this process, and return its output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def save_photo(path, seed, **options):
    """Write a square image that no other seed gives, so that not even a quarter turn changes its size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(cv2.resize(blocks, (120, 120))).save(path, **options)
    return path


def save_photos(folder, seeds):
    return [save_photo(folder / f"DJI_{number:04}.JPG", seed) for number, seed in enumerate(seeds, 1)]


def pixels(source):
    """Return something by which to compare the upright pixels of a file, or of its bytes."""
    if isinstance(source, bytes):
        return hash(
            np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(source))).convert("RGB")).tobytes()
        )
    return hash(read_rgb(source).tobytes())


def shown(studio, project_id):
    """Return the pixels that a browser gets for each task, or None where it gets none."""
    answers = {task["id"]: studio.http.get(task["data"]["image"]) for task in studio.all_tasks(project_id)}
    assert {answer.status_code for answer in answers.values()} <= {200, 404}
    return {id: pixels(answer.content) if answer.is_success else None for id, answer in answers.items()}


def draw(studio, project_id, task_id, label="soy", x=40, size_hw=(120, 120)):
    """Submit one disc, and return its class and box."""
    config, mask = parse_config(studio.project(project_id)["label_config"]), disc(x, 50, 15).mask
    results = instance_to_results(Instance(label, mask), config, size_hw, region_id="drawn", faithful=True)
    studio.request("POST", f"/api/tasks/{task_id}/annotations/", json={"result": results})
    return label, mask.box_xyxy


def exported(workspace, out, *options):
    """Export, and return the class and box of each object by the pixels that it lies on."""
    run("export", "--format", "coco", "--workspace", workspace, "--out", out, *options)
    samples = read_dataset(out).samples
    found = {pixels(s.path): [(each.label, each.mask.box_xyxy) for each in s.instances] for s in samples}
    assert len(found) == len(samples)
    return found
