import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image
from typer.testing import CliRunner

from maskloop.api import fit, teaching
from maskloop.cli import app
from maskloop_core.dataset import Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import write_coco_file
from maskloop_training import deployment


@pytest.fixture
def train(demo, workspace, tmp_path, short_rounds, monkeypatch):
    """Three images are labelled for training and one for testing. The folder has those and two others."""
    (photos := tmp_path / "photos").mkdir()
    for sample in demo.samples[:6]:
        shutil.copy(sample.path, photos)
    write_coco_file(replace(demo, samples=demo.samples[:3]), tmp_path / "train.json")
    write_coco_file(
        replace(demo, samples=(replace(demo.samples[3], split=Split.TEST),)), tmp_path / "test.json"
    )
    monkeypatch.setattr(deployment, "calibrate", lambda *_: None)  # slow, and tested elsewhere

    def fit_with_cached_features(examples, **options):
        run.teachers_images = {sample.name for sample in examples.samples}
        return fit(examples, **options | {"workspace": workspace.root})

    def run(*options):
        data = "--data", tmp_path / "train.json", "--data", tmp_path / "test.json", "--unlabelled", photos
        command = ["train", "alss-yolo-seg", *data, "--out", tmp_path / "run", "--epochs", 1, *options]
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)

    monkeypatch.setattr(teaching, "fit", fit_with_cached_features)
    return run


@pytest.mark.slow
def test_the_student_learns_the_teachers_labels_and_neither_sees_the_test_images(
    train, demo, tmp_path, monkeypatch
):
    monkeypatch.setattr(teaching, "FEWEST_TO_COMPARE", 1)
    Image.open(demo.samples[3].path).save(tmp_path / "photos" / "the test image again.png")
    said = train("--imgsz", 64).stdout

    names = [sample.name for sample in demo.samples]
    students_images = json.loads((tmp_path / "run" / "training.json").read_text())["training_images"]
    assert train.teachers_images == set(names[:3])
    assert students_images.keys() == {*names[:3], *(f"unlabelled/{name}" for name in names[4:6])}
    assert f"On 1 images with {len(demo.samples[3].instances)} objects" in said
    assert float(said.partition("Teacher: F1 ")[2][:4]) > 0.7
    assert "Student: F1 0.0" in said  # after one step
    assert "MB, and" in said
    assert not (tmp_path / "run" / "unfinished").exists()


def test_too_few_held_out_objects_give_no_scores(demo):
    [line] = teaching.Teaching(demo, (), None).compared_with(student=None)
    assert "too few labels to tell" in line


def test_wrong_settings_are_refused_before_the_teacher_trains(train):
    with pytest.raises(MaskloopError, match="--imgsz must be"):
        train("--imgsz", 65)
    assert not hasattr(train, "teachers_images")
