"""What the last release stored opens whole, and the programs in its manual still run."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import maskloop
from maskloop.api.encoders import load_encoders
from maskloop.loop.registry import Registry
from maskloop.loop.train import train_round
from maskloop.settings import load_settings
from maskloop.workspace import Workspace
from maskloop_core.formats import write_coco_file
from tests.released import RELEASE
from tests.shapes import first

MAKE_A_ROUND_A_DECODER_AND_A_RUN = """
import json
from pathlib import Path

import maskloop_models
from maskloop.cli import app
from maskloop.embeddings import View
from maskloop.loop import rounds
from maskloop.loop.decoders import Decoders, Tuning
from maskloop.resources import Resources
from maskloop.settings import load_settings
from maskloop.workspace import ProjectKey
from maskloop_core.formats import read_dataset
from maskloop_models.sam2 import Example
from maskloop_models.sam2.tuning import tune_decoder

rounds._PLANS["quick"] = rounds._Plan(0.12, 96, 0)
resources, labelled = Resources(load_settings(workspace="workspace")), read_dataset(Path("labels.json"))
loop, sam, sample = resources.loop(ProjectKey(1, 0)), resources.sam(), labelled.samples[0]
loop.train_round(labelled)
found = {"workspace": loop.serving().label(Path("frame.jpg"))}

decoders, features = Decoders(loop.folder, sam), resources.store.get(sam.encoder, View(sample.path))
examples = [Example(features, sample.size_hw, [each.mask for each in sample.instances])]
tune_decoder(sam, examples, decoders.weights_folder(1), steps=1)
scores = {"clicks": 1, "clicks_before": 2, "cpu_s": 0}
decoders.publish(Tuning(number=1, promoted=True, reason="", serving=1, seen={sample.name}, **scores))

command = "train alss-yolo-seg --data labels.json --out runs/trees --epochs 1 --imgsz 96"
app(command.split(), standalone_mode=False)
found["runs/trees"] = maskloop_models.load("runs/trees").predict("frame.jpg", 1e-6)
Path("found.json").write_text(
    json.dumps({path: [[i.label, i.score, i.mask.area] for i in each] for path, each in found.items()})
)
"""


@pytest.fixture(scope="module")
def stored(released, demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    write_coco_file(first(demo, 3), folder / "labels.json")
    for name in ("frame.jpg", "plot.jpg"):
        shutil.copy(demo.samples[7].path, folder / name)
    command = [sys.executable, "-c", MAKE_A_ROUND_A_DECODER_AND_A_RUN]
    subprocess.run(command, cwd=folder, env=os.environ | released, check=True)
    return folder


@pytest.mark.parametrize(("path", "min_score"), [("workspace", None), ("runs/trees", 1e-6)])
def test_its_models_find_what_they_found_then(stored, path, min_score):
    expected = json.loads((stored / "found.json").read_text())[path]
    found = maskloop.load(stored / path).predict(stored / "frame.jpg", min_score)
    assert expected
    assert [[each.label, each.score, each.mask.area] for each in found] == [
        [label, pytest.approx(score, abs=0.01), pytest.approx(area, rel=0.02)]
        for label, score, area in expected
    ]


def test_its_project_trains_on_from_its_round_with_its_decoder(stored, demo, tmp_path):
    workspace = Workspace(shutil.copytree(stored / "workspace", tmp_path / "workspace"))
    encoders, registry = load_encoders(load_settings(), workspace), Registry(workspace.projects()[0].rounds)
    assert registry.seen() == {sample.name for sample in demo.samples[:3]}

    record = train_round(registry, first(demo, 5), encoders)
    assert (record.number, record.promoted) == (2, True)
    assert "against" in record.reason
    assert (
        registry.serving_model(encoders).decoder.digest == registry.decoders.best(encoders.sam2).digest != ""
    )


@pytest.mark.parametrize("page", ["deployment", "networks", "sam2"])
def test_the_programs_in_its_manual_run(stored, page, monkeypatch):
    text = subprocess.check_output(["git", "show", f"{RELEASE}:docs/{page}.md"], cwd=Path(__file__).parent)
    (program,) = re.findall(r"```python\n(.*?)```", text.decode(), re.DOTALL)
    monkeypatch.chdir(stored)
    exec(program, names := {})
    assert names.keys() & {"predictor", "network", "answer"}
