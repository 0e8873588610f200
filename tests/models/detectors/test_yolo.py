import pytest
import torch

from maskloop_core.errors import MaskloopError
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import silent
from maskloop_models.detectors.catalog import build_detector, check_detector
from maskloop_models.detectors.interface import TileSample
from maskloop_models.detectors.yolo import detector as yolo
from maskloop_models.detectors.yolo.bodies import CheckpointBody


def stock_checkpoint(path):
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel(path.with_suffix(".yaml").name, verbose=False).eval()
    torch.save({"model": model}, path)
    return model


@pytest.fixture
def samples(demo, monkeypatch):
    monkeypatch.setattr(yolo, "INPUT_PX", 128)
    monkeypatch.setattr(yolo, "_MIN_SCORE", 0)
    sample = demo.samples[0]
    tile = Tile(sample.path)
    return [
        TileSample("whole", tile, sample.instances),
        TileSample("empty", tile, ()),
        TileSample("partial", tile, sample.instances[:1], partial=True),
    ]


def read(tile):
    return {"pixels": tile.read()}


@pytest.mark.parametrize("name", ["yolov8n.pt", "yolo11n.pt", "yolo26n.pt"])
def test_a_checkpoints_body_feeds_the_head_what_ultralytics_does(tmp_path, name):
    model, image, fed = stock_checkpoint(tmp_path / name), torch.rand(1, 3, 64, 64), []
    model.model[-1].register_forward_pre_hook(lambda _, inputs: fed.extend(inputs[0]))
    model(image)
    torch.testing.assert_close(CheckpointBody(tmp_path / name).eval()(image), fed, atol=0, rtol=1e-4)


@pytest.mark.parametrize("source", ["resnet18.a1_in1k", "{folder}/yolov8n.pt"])
def test_it_trains_gains_a_class_and_is_restored(tmp_path, samples, source):
    stock_checkpoint(tmp_path / "yolov8n.pt")
    name = f"yolo:{source.format(folder=tmp_path)}"
    detector, restored = build_detector(name, "cpu"), build_detector(name, "cpu")
    detector.fit(samples[1:], read, 0.004, 0, silent)
    assert detector.labels == ("orange",)
    detector.fit(samples, read, 0.008, 0, silent)
    restored.restore(detector.tensors(), detector.labels)
    assert restored.labels == ("lime", "orange")
    assert restored.detect(read(samples[0].tile)) == detector.detect(read(samples[0].tile)) != []


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"model": Payload(tmp_path / "ran")}, tmp_path / "odd.pt")
    with pytest.raises(MaskloopError, match="not an Ultralytics checkpoint"):
        CheckpointBody(tmp_path / "odd.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("rcnn", "is no detector"), ("yolo:yolov8x.pt", "does not exist"), ("yolo:nonet", "timm cannot load")],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(MaskloopError, match=message):
        check_detector(name)


def test_no_number_of_objects_is_too_many():
    corners = torch.cartesian_prod(*[torch.arange(40.0) * 16] * 2)
    rows = torch.hstack([corners, corners + 12, torch.full((1600, 1), 0.1)])
    detector = build_detector("yolo", "cpu")
    detector.labels, detector._network = ("seed",), lambda image: rows.T[None]
    assert len(detector.detect({"pixels": torch.zeros(8, 8, 3, dtype=torch.uint8).numpy()})) == 1600
