"""One suite for all three: train on a tiny set, save, reload, export, and compare."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from maskloop import api
from maskloop.api.loading import stored_version
from maskloop.cli import app
from maskloop.service.context import Context
from maskloop.service.prelabelling import prelabel
from maskloop.settings import load_settings
from maskloop.studio.templates import label_config
from maskloop.workspace import ProjectKey
from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import write_coco_file
from maskloop_core.geometry.mask import Mask
from maskloop_core.images import find_images, read_rgb
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.results import read_annotation
from maskloop_core.metrics.matching import match
from maskloop_core.metrics.precision import mean_ap
from maskloop_core.tiling import Tiling
from maskloop_models import load
from maskloop_models.runtimes import open_file
from maskloop_models.segmenters.catalog import ARCHITECTURES
from maskloop_models.segmenters.run import Run
from maskloop_training import deployment
from tests.file_server import FileServer
from tests.training.shapes import SIZE_HW, make_shapes

ALSS, YOLO11 = "alss-yolo-seg", pytest.param("improved-yolo11n-seg", marks=pytest.mark.slow)
only_once = pytest.mark.parametrize("run", [ALSS], indirect=True)

IN_ULTRALYTICS = """
import sys, numpy, ultralytics
threshold, image, *files = sys.argv[1:]
for file in files:
    # The Macs' release looks for the task in the file's name, and not in its metadata.
    model = ultralytics.YOLO(file, task="segment" if ultralytics.__version__ == "8.4.123" else None)
    [found] = model(image, conf=float(threshold), iou=0.5, agnostic_nms=True, retina_masks=True)
    names = [found.names[int(index)] for index in found.boxes.cls]
    numpy.savez(f"{file}.npz", names=names, masks=found.masks.data.numpy() > 0)
"""


def maskloop(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def map50(predictor, dataset):
    return mean_ap((sample.instances, predictor.predict(sample.path)) for sample in dataset.samples)[0]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return make_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="module")
def labels(shapes):
    path = shapes.samples[0].path.with_name("labels.json")
    write_coco_file(shapes, path)
    return path


@pytest.fixture(scope="module")
def trained(labels, tmp_path_factory):
    runs = {}

    def train_once(model):
        if model not in runs:
            runs[model] = tmp_path_factory.mktemp(model) / "run"
            epochs = 40 if ARCHITECTURES[model].semantic else 100
            options = "--epochs", epochs, "--imgsz", 96, "--no-pretrained", "--device", "cpu"
            maskloop("train", model, "--data", labels, "--out", runs[model], *options)
        return runs[model]

    return train_once


@pytest.fixture(params=[ALSS, YOLO11, "improved-deeplabv3plus"])
def run(request, trained):
    return trained(request.param)


def test_it_overfits_a_tiny_set(run, shapes):
    assert map50(load(run, "pytorch"), shapes) > 0.9


def test_training_leaves_its_history_and_pictures_and_no_pickle(run):
    history = read_table(run / "history.csv")
    assert float(history[-1]["loss"]) < float(history[0]["loss"]) / 2
    for picture in ("run/curves.png", "run.private/training-views.jpg", "run.private/predictions.jpg"):
        assert np.asarray(Image.open(run.parent / picture)).std() > 0
    assert not list(run.rglob("*.pt"))


def test_a_run_holds_no_picture_of_the_users_images_even_once_evaluated(run, labels):
    maskloop("evaluate", run, "--data", labels)
    pictures = {path.name for path in find_images(run)}
    assert pictures - {"pr-curves.png"} == {"curves.png", "confusion.png"}
    assert (run.parent / "run.private/evaluation/predictions.jpg").is_file()


def test_the_config_and_the_weights_alone_are_the_model(run, shapes, tmp_path):
    for name in ("model.json", "model.safetensors"):
        shutil.copy(run / name, tmp_path)
    image = shapes.samples[0].path
    assert load(tmp_path).predict(image) == load(run, "pytorch").predict(image) != ()


def test_a_new_process_predicts_from_a_moved_run_without_torch(run, shapes, tmp_path):
    shutil.copytree(run, tmp_path / "moved")
    script = (
        "import sys, maskloop_models; found = maskloop_models.load('moved', 'openvino').predict(sys.argv[1]);"
        "print(*sorted({instance.label for instance in found}), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, shapes.samples[0].path], cwd=tmp_path)
    assert output.split() == [b"disc", b"slab", b"False"]


@pytest.mark.parametrize("file_format", ["onnx", "onnx-fp16", "openvino", "openvino-int8"])
def test_a_deployed_model_finds_what_pytorch_does(run, shapes, file_format, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    assert "on a test pattern" in maskloop("deploy", copy, "--format", file_format).stdout  # it has no images
    deployed, reference = load(copy, file_format), load(copy, "pytorch")
    for sample in shapes.samples:
        best = max(reference.predict(sample.path), key=lambda instance: instance.score)
        rivals = [instance for instance in deployed.predict(sample.path) if instance.label == best.label]
        assert max(best.mask.iou(rival.mask) for rival in rivals) > 0.9


@only_once
def test_int8_needs_the_calibration_or_else_samples_which_may_lie_in_the_run(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("calibration"))
    with pytest.raises(MaskloopError, match="lacks its calibration"):
        maskloop("deploy", copy, "--format", "openvino-int8")
    shutil.copytree(run.parent / "run.private/samples", copy / "samples")
    assert "masks from OpenVINO int8 agree" in maskloop("deploy", copy, "--format", "openvino-int8").stdout


@pytest.mark.parametrize("run", [ALSS, YOLO11], indirect=True)
def test_ultralytics_finds_our_objects_with_each_deployed_file(run, shapes, tmp_path):
    copy = Run.open(shutil.copytree(run, tmp_path / "run"))
    for file_format in ("onnx", "onnx-fp16", "openvino-int8"):
        deployment.deploy(copy, file_format)
    files = [*copy.folder.glob("deploy/*.onnx"), *copy.folder.glob("deploy/*_openvino_model")]
    assert len(files) >= 4
    # In a process of its own, as users would, and since it makes OpenVINO Cores that are freed.
    arguments = [copy.config.min_score, shapes.samples[0].path, *files]
    homes = {"YOLO_CONFIG_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", IN_ULTRALYTICS, *map(str, arguments)], env=os.environ | homes, check=True
    )
    ours = load(run, "pytorch").predict(shapes.samples[0].path)
    for file in files:
        stored = np.load(f"{file}.npz")
        theirs = [
            Instance(str(n), Mask.from_array(m))
            for n, m in zip(stored["names"], stored["masks"], strict=True)
        ]
        assert len(theirs) == len(ours) > 0
        assert None not in match(ours, theirs, min_iou=0.8)


def test_onnx_takes_any_batch_and_shape(run):
    exported = open_file(deployment.deploy(Run.open(run), "onnx").path)
    images = np.random.default_rng(0).random((2, 3, 160, 96), np.float32)
    for found, expected in zip(exported(images), load(run, "pytorch").runtime(images), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.02, rtol=0.01)


@pytest.mark.parametrize("run", [YOLO11], indirect=True)
def test_the_model_for_tensorrt_is_float16_except_for_the_spectrum_and_the_sampling(run):
    model = onnx.shape_inference.infer_shapes(onnx.load(deployment.deploy(Run.open(run), "onnx-fp16").path))
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}

    def types_of(operation, scope=""):
        return {types[n.output[0]] for n in model.graph.node if n.op_type == operation and scope in n.name}

    assert types_of("Conv") == {onnx.TensorProto.FLOAT16}
    assert types_of("MatMul", "spectrum") == {onnx.TensorProto.FLOAT}
    assert types_of("LayerNormalization") == types_of("GridSample") == {onnx.TensorProto.FLOAT}


@only_once
def test_a_model_that_disagrees_with_pytorch_is_not_written(run, tmp_path, monkeypatch):
    copy = Run.open(shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("deploy")))
    write_onnx = deployment.converters.write_onnx

    def write_with_a_wrong_layer(run, path, half):
        write_onnx(run, path, half=half)
        model = onnx.load(path)
        next(node for node in model.graph.node if node.op_type == "Sigmoid").op_type = "Tanh"
        onnx.save(model, path)

    monkeypatch.setattr(deployment.converters, "write_onnx", write_with_a_wrong_layer)
    with pytest.raises(MaskloopError, match="too far apart"):
        deployment.deploy(copy, "onnx")
    assert not list((copy.folder / "deploy").iterdir())


def test_a_wide_frame_is_predicted_tile_by_tile(run, shapes):
    predictor = load(run)
    tiled = replace(predictor, config=replace(predictor.config, tiling=Tiling(SIZE_HW, 200)))
    frame = np.hstack([read_rgb(sample.path) for sample in shapes.samples])
    true = [
        replace(instance, mask=instance.mask.shifted(index * SIZE_HW[1], 0))
        for index, sample in enumerate(shapes.samples)
        for instance in sample.instances
    ]
    assert mean_ap([(true, tiled.predict(frame))])[0] > 0.7


def test_evaluate_reports_the_papers_metrics_and_admits_to_training_images(run, labels, tmp_path):
    result = maskloop("evaluate", run, "--data", labels, "--out", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    headline = "iou" if Run.open(run).config.semantic else "mask_map50"
    assert metrics["mean"][headline] > 0.8
    assert {"disc", "slab"} <= metrics["classes"].keys()
    assert min(metrics["parameters"], metrics["gflops"], metrics["fps"]) > 0
    assert (tmp_path / "confusion.png").is_file()
    assert "the model trained on these (4)" in result.stderr


@only_once
def test_evaluate_leaves_out_training_images_when_there_are_others(run, labels, tmp_path):
    write_coco_file(new := make_shapes(tmp_path, count=3, seed=1), tmp_path / "new.json")
    (lost := new.samples[0].path).unlink()
    result = maskloop("evaluate", run, "--data", labels, "--data", tmp_path / "new.json", "--out", tmp_path)
    assert any(line.startswith("Left out") and lost.name in line for line in result.stderr.splitlines())
    assert json.loads((tmp_path / "metrics.json").read_text())["images"] == 2


@only_once
def test_predict_writes_coco_tables_and_overlays_and_passes_over_a_damaged_image(run, tmp_path):
    make_shapes(tmp_path / "in" / "a", count=1)
    make_shapes(tmp_path / "in" / "b", count=1)
    (tmp_path / "in" / "damaged.jpg").write_bytes(b"\xff\xd8 not a picture")
    out = tmp_path / "in" / "results"
    for _ in range(2):  # the second time, the first one's overlays lie among the images
        result = maskloop("predict", run, tmp_path / "in", "--out", out, "--ground-resolution", 0.01)

    coco, measurements = COCO(out / "instances.json"), read_table(out / "measurements.csv")
    assert [coco.annToMask(a).sum() for a in coco.anns.values()] == [int(m["area_px"]) for m in measurements]
    slab = next(row for row in measurements if row["class"] == "slab")
    assert float(slab["area_m2"]) == pytest.approx(0.53 * 0.41, rel=0.25)
    assert {row["image"] for row in read_table(out / "summary.csv")} == {"a/0-0.png", "b/0-0.png"}
    assert len(list((out / "overlays").iterdir())) == 2
    assert "damaged.jpg" in result.stderr


@only_once
def test_predict_does_not_overwrite_a_persons_labels(run, shapes, tmp_path):
    write_coco_file(shapes, tmp_path / "instances.json")
    with pytest.raises(MaskloopError, match="choose another --out"):
        maskloop("predict", run, shapes.samples[0].path, "--out", tmp_path)


@only_once
def test_an_array_that_is_not_8_bit_rgb_is_refused(run):
    with pytest.raises(MaskloopError, match=r"float64 \(8, 8, 3\)"):
        load(run).predict(np.zeros((8, 8, 3)))


@only_once
def test_predict_takes_a_video_frame_by_frame(run, shapes, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "belt.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, SIZE_HW[::-1])
    for sample in shapes.samples:
        video.write(cv2.imread(str(sample.path)))
    video.release()
    maskloop("predict", run, tmp_path / "belt.avi", "--out", tmp_path / "out", "--every", 2)

    found = {(row["image"], row["class"]) for row in read_table(tmp_path / "out" / "measurements.csv")}
    assert found == {(f"belt.avi#{frame}", label) for frame in (0, 2) for label in shapes.classes}
    assert cv2.VideoCapture(str(tmp_path / "out/overlays/belt.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 2


@only_once
@pytest.mark.parametrize(
    ("name", "runtime"),
    [("model.json", "auto"), ("model.safetensors", "pytorch"), ("deploy/model.xml", "openvino")],
)
def test_a_damaged_file_of_a_run_is_named(run, name, runtime, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / name).write_bytes((run / name).read_bytes()[:100])
    with pytest.raises(MaskloopError, match=(copy / name).name):
        load(copy, runtime)


@only_once
def test_a_run_can_prelabel_for_label_studio(run, shapes, tmp_path):
    settings = load_settings(workspace=tmp_path, prelabeller=run, allowed_image_hosts="127.0.0.1")
    project = Context(settings).project(ProjectKey(1, 1))
    sample = shapes.samples[0]
    with FileServer(tmp_path) as files:
        url = files.publish(sample.name, sample.path.read_bytes())
        task = {"id": 1, "data": {"image": url}, "predictions": []}
        prediction = prelabel(project, task, parse_config(label_config(shapes.classes)))
        with pytest.raises(MaskloopError, match="add those classes"):
            prelabel(project, task, parse_config(label_config(["weed"])))
        files.shutdown()
    shown, _ = read_annotation(prediction["result"], sample.size_hw)
    assert prediction["model_version"].startswith(f"maskloop-run-{run.name}-")
    api.load(run).save(namesake := tmp_path / run.name)
    assert stored_version(namesake) in prediction["model_version"]
    (namesake / "model.json").write_text((run / "model.json").read_text().replace(shapes.classes[0], "other"))
    assert stored_version(namesake) not in prediction["model_version"]
    assert mean_ap([(sample.instances, shown)])[0] > 0.9
