"""The public names, as the manual shows them."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import maskloop
from maskloop.api.loading import stored_version
from maskloop.loop.registry import Registry
from maskloop.loop.train import train_round
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.formats import write_coco_file
from maskloop_core.images import read_rgb
from maskloop_core.metrics.matching import match
from tests.shapes import first

PAGE = Path(__file__).parents[3] / "docs" / "python.md"


@pytest.fixture
def model(demo, workspace, short_rounds):
    """Only the first test to ask waits for it, since `fit` resumes."""
    return maskloop.fit(first(demo, 3), workspace=workspace.root)


def test_the_python_page_runs(demo, tmp_path, monkeypatch, short_rounds):
    monkeypatch.chdir(tmp_path)
    write_coco_file(first(demo, 3), tmp_path / "ten-images.json")
    shutil.copy(demo.samples[5].path, "frame.jpg")
    names = {}
    for program in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(program, names)

    true = demo.samples[5].instances
    assert sorted(match(true, names["found"])) == list(range(len(true)))
    assert [row["class"] for row in names["rows"]] == [instance.label for instance in names["found"]]
    assert Path("frame-outlined.jpg").exists()
    assert not Path("maskloop-workspace").exists()


def test_an_array_gives_what_its_file_does(model, demo):
    path = demo.samples[4].path
    from_array = model.predict(read_rgb(path))
    assert list(from_array) == list(model.predict(str(path))) != []
    assert len(from_array.table()) == len(from_array)
    assert from_array.plot().width >= 800
    with pytest.raises(maskloop.MaskloopError, match="uint8 RGB"):
        model.predict(np.zeros((8, 8)))


def test_a_saved_model_works_elsewhere_on_another_device(model, demo, tmp_path):
    model.save(tmp_path / "here")
    moved, path = shutil.move(tmp_path / "here", tmp_path / "there"), demo.samples[4].path
    loaded = maskloop.load(moved, device="torch-cpu")
    assert (loaded.version, loaded.classes) == (model.version, demo.classes)
    assert stored_version(Path(moved)) == model.version
    expected = model.predict(path)
    assert sorted(match(expected, loaded.predict(path), min_iou=0.95)) == list(range(len(expected)))


def test_saving_replaces_a_model_and_nothing_else(model, tmp_path):
    for _ in range(2):
        model.save(tmp_path / "model")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    with pytest.raises(maskloop.MaskloopError, match=r"holds notes\.txt"):
        model.save(tmp_path / "model")
    assert maskloop.load(tmp_path / "model").version == model.version


def test_a_folder_that_is_no_whole_model_is_explained(model, tmp_path):
    with pytest.raises(maskloop.MaskloopError, match="holds no model"):
        maskloop.load(tmp_path)
    model.save(tmp_path / "model")
    config = json.loads((file := tmp_path / "model" / "maskloop-model.json").read_text())
    config["encoders"]["sam2"]["weights"] = "other"
    file.write_text(json.dumps(config))
    with pytest.raises(maskloop.MaskloopError, match="other sam2 weights"):
        maskloop.load(tmp_path / "model")
    (tmp_path / "model" / "detector.safetensors").unlink()
    with pytest.raises(maskloop.MaskloopError, match="incomplete or damaged"):
        maskloop.load(tmp_path / "model")


def test_a_workspace_gives_the_model_of_the_project_that_is_named(demo, encoders, tmp_path, short_rounds):
    one, two = (Workspace(tmp_path).project(ProjectKey(id, 0)) for id in (1, 2))
    train_round(registry := Registry(one.rounds), first(demo, 1), encoders)
    assert maskloop.load(tmp_path).version == registry.serving_model(encoders).version

    two.path.mkdir()
    assert maskloop.load(tmp_path, project=1).classes == demo.classes
    with pytest.raises(maskloop.MaskloopError, match=r"Name one of the projects .*: 1, 2"):
        maskloop.load(tmp_path)
    with pytest.raises(maskloop.MaskloopError, match="no model yet"):
        maskloop.load(tmp_path, project=2)


def test_mistakes_in_fit_are_named(demo):
    with pytest.raises(maskloop.MaskloopError, match="not a str"):
        maskloop.fit("ten-images.json")
    with pytest.raises(maskloop.MaskloopError, match="'yolov8' is no detector"):
        maskloop.fit(demo, detector="yolov8")


def test_the_names_and_the_registry_need_no_pytorch():
    code = "import sys, maskloop.loop.registry; from maskloop import *; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
