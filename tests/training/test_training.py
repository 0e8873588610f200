import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from maskloop_core.dataset import Dataset, Instance, Provenance, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.notes import Notes
from maskloop_core.progress import silent
from maskloop_core.tiling import Tiling
from maskloop_models import build
from maskloop_models.segmenters.run import SegmenterConfig
from maskloop_training import trainer
from maskloop_training.checkpoint import Checkpoint
from maskloop_training.data.selection import training_and_validation
from maskloop_training.inheritance import Parent
from maskloop_training.training import TrainingSettings, train
from tests.training.shapes import make_shapes

QUICK = TrainingSettings("alss-yolo-seg", epochs=2, imgsz=64, batch=2, device="cpu", pretrained=False)
DEEPLAB_PAPER = replace(QUICK, model="improved-deeplabv3plus", paper_recipe=True, epochs=4)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return make_shapes(tmp_path_factory.mktemp("shapes"))


def weights(folder):
    return load_file(folder / "model.safetensors")


def changed(dataset, indices, instances=None, **fields):
    def change(sample):
        return replace(
            sample, instances=tuple(replace(i, **instances or {}) for i in sample.instances), **fields
        )

    return replace(
        dataset, samples=tuple(change(s) if i in indices else s for i, s in enumerate(dataset.samples))
    )


def interrupted(dataset, folder, settings, after_step):
    def progress(phase, done, total):
        if (phase, done) == ("Training", after_step):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(trainer, "CHECKPOINT_EVERY_S", 0)
        train(dataset, folder, settings, progress)
    return Checkpoint.load(folder / "unfinished" / "checkpoint.pt")


@pytest.mark.parametrize("settings", [QUICK, DEEPLAB_PAPER], ids=["muon", "frozen-then-sgd"])
def test_an_interrupted_training_ends_exactly_where_an_unbroken_one_does(shapes, settings, tmp_path):
    train(shapes, tmp_path / "unbroken", settings)
    assert interrupted(shapes, tmp_path / "resumed", settings, after_step=3).step == 3
    with pytest.raises(MaskloopError, match="other settings or data"):
        train(shapes, tmp_path / "resumed", replace(settings, seed=1))
    said = []
    train(shapes, tmp_path / "resumed", settings, say=said.append)

    assert any(line.startswith("Resuming") for line in said)
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "unbroken"), rtol=0, atol=0)
    with pytest.raises(MaskloopError, match="already holds"):
        train(shapes, tmp_path / "resumed", settings)


def test_the_papers_deeplab_recipe_freezes_the_backbone_for_a_quarter_of_the_epochs(shapes, tmp_path):
    start, frozen, thawed = (interrupted(shapes, tmp_path, DEEPLAB_PAPER, step).weights for step in (1, 2, 3))
    backbone, head = "backbone.conv_stem.weight", "classifier.weight"
    assert start[backbone].equal(frozen[backbone])
    assert not start[head].equal(frozen[head])
    assert not frozen[backbone].equal(thawed[backbone])


@pytest.mark.parametrize("model", ["alss-yolo-seg", "improved-yolo11n-seg"])
def test_the_papers_yolo_recipes_train_with_background_images_among_the_data(shapes, model, tmp_path):
    samples = (shapes.samples[0], *(replace(sample, instances=()) for sample in shapes.samples[1:]))
    train(replace(shapes, samples=samples), tmp_path, replace(QUICK, model=model, paper_recipe=True))
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


@pytest.mark.slow
def test_two_processes_learn_what_one_learns_from_the_same_chunks(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    settings = replace(QUICK, batch=4, epochs=1, paper_recipe=True)
    train(shapes, tmp_path / "two", replace(settings, device="cpu,cpu"))
    monkeypatch.setattr(trainer, "tiles_at_once", lambda *_: 2)
    start = interrupted(shapes, tmp_path / "one", settings, after_step=1)  # its only step
    name = "model.0.conv.weight"
    torch.manual_seed(0)
    initial = build("alss-yolo-seg", 2).state_dict()[name]
    moved_alone, moved_together = start.weights[name] - initial, weights(tmp_path / "two")[name] - initial
    assert torch.cosine_similarity(moved_alone.flatten(), moved_together.flatten(), dim=0) > 0.99


def test_fine_tuning_keeps_each_known_class_under_its_name(shapes, tmp_path):
    train(shapes, tmp_path / "parent", QUICK)
    reordered = replace(shapes, classes=("stone", "slab", "disc"))
    settings = replace(QUICK, imgsz=None, start_from=tmp_path / "parent")

    def stop(line):
        if "training and" in line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(reordered, tmp_path / "child", settings, say=stop)
    parent = weights(tmp_path / "parent")
    child = Checkpoint.load(tmp_path / "child/unfinished/checkpoint.pt").weights
    classifier = next(name for name in parent if name.endswith("cv3.0.2.weight"))
    assert child["model.0.conv.weight"].equal(parent["model.0.conv.weight"])
    assert child[classifier][[2, 1]].equal(parent[classifier])


def test_an_ultralytics_checkpoint_gives_every_layer_that_fits(shapes, tmp_path):
    build("improved-yolo11n-seg", 1)  # first, to keep Ultralytics offline
    from ultralytics.nn.tasks import SegmentationModel

    theirs = SegmentationModel("yolo11n-seg.yaml", nc=3, verbose=False).half()
    theirs.names = {0: "slab", 1: "person", 2: "disc"}
    torch.save({"model": None, "ema": theirs}, tmp_path / "best.pt")
    parent, old = Parent.open(tmp_path / "best.pt"), theirs.float().state_dict()

    def inherit(model, variant):
        config = SegmenterConfig(model, variant, shapes.classes, 64, Tiling(), 0.25)
        network = config.build_network()
        return parent.load_into(network, config), network.state_dict()

    counts, _ = inherit("improved-yolo11n-seg", "baseline")
    assert counts.loaded == counts.layers
    counts, new = inherit("improved-yolo11n-seg", "full")
    assert counts.layers / 2 < counts.loaded < counts.layers
    assert new["model.10.cv1.conv.weight"].equal(old["model.9.cv1.conv.weight"])  # an ECA block precedes it
    assert new["model.25.cv3.0.2.weight"].equal(old["model.23.cv3.0.2.weight"][[2, 0]])
    with pytest.raises(MaskloopError, match="No layer"):
        inherit("improved-deeplabv3plus", "full")


@pytest.mark.parametrize(("side", "object_px", "imgsz"), [(960, 64, 448), (960, 300, 320), (384, 12, 384)])
def test_the_input_grows_for_small_objects_but_not_beyond_the_images(side, object_px, imgsz, tmp_path):
    Image.new("RGB", (side, side)).save(path := tmp_path / "field.png")
    plant = Instance("plant", Mask.filled(Window(0, 0, object_px, object_px)))
    dataset = Dataset(("plant",), (Sample(path.name, path, (side, side), (plant,)),))
    assert train(dataset, tmp_path / "run", replace(QUICK, imgsz=None, epochs=1)).config.imgsz == imgsz


def test_test_images_stay_out_and_only_reviewed_images_validate(tmp_path):
    dataset = make_shapes(tmp_path, count=40)
    dataset = changed(dataset, range(15), {"provenance": Provenance.MODEL})
    dataset = changed(changed(dataset, {15, 16}, split=Split.TEST), {17}, partial=True)
    training, validation = training_and_validation(dataset, 0, Notes(), silent)

    names = [sample.name for sample in dataset.samples]
    assert {sample.name for sample in validation} < set(names[18:])
    assert validation
    assert not {sample.name for sample in (*training.samples, *validation)} & set(names[15:18])


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"instances": {"box_only": True}}, {}, "boxes without outlines"),
        ({"split": Split.TEST}, {}, "No training image has a labelled object"),
        ({"partial": True}, {}, "No training image has a labelled object"),
        ({"path": Path(__file__)}, {}, "cannot be read as an image"),
        ({}, {"imgsz": 300}, "try 288"),
        ({}, {"device": "cuda:99"}, "Cannot train on"),
        ({}, {"start_from": Path("absent.pt")}, "absent.pt does not exist"),
        ({}, {"variant": "m9"}, "no variant 'm9'"),
    ],
)
def test_bad_input_is_refused_before_the_first_step(shapes, change, settings, message, tmp_path):
    with pytest.raises(MaskloopError, match=message):
        train(changed(shapes, range(4), **change), tmp_path, replace(QUICK, **settings))
    assert not list(tmp_path.rglob("checkpoint.pt"))


@pytest.mark.parametrize(
    "script", sorted(Path(__file__).parents[2].glob("training/train_*.py")), ids=lambda path: path.stem
)
def test_each_script_names_a_real_model(script, tmp_path):
    command = [sys.executable, script, "--data", "absent.json", "--out", "run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr == "maskloop: absent.json does not exist.\n"
