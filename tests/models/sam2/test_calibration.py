import openvino
import pytest

from maskloop_models.openvino_setup import CORE
from maskloop_models.sam2 import calibration, load_sam2
from maskloop_models.sam2.calibration import calibrate_encoder


@pytest.fixture
def images(demo, monkeypatch):
    """One image calibrates and one judges, which keeps this to a quarter of the time."""
    monkeypatch.setattr(calibration, "_IMAGES", 2)
    monkeypatch.setattr(calibration, "_MIN_OBJECTS", 3)
    return [sample.path for sample in demo.samples[:2]]


def test_an_encoder_that_agrees_is_adopted_under_a_new_key(images, tmp_path, capfd):
    sam, folder = load_sam2(device="cpu"), tmp_path / "encoder"
    usual = sam.load_encoder(folder)
    assert usual is sam.encoder

    verdict = calibrate_encoder(sam, [tmp_path / "missing.jpg", *images], folder)
    assert verdict.accepted
    assert calibration.MIN_AGREEMENT <= verdict.agreement < 1
    assert capfd.readouterr().out == ""
    sam.encoder = sam.load_encoder(folder)
    assert sam.encoder.key.startswith(f"{usual.key}-int8-")
    assert sam.load_encoder(folder) is sam.encoder
    assert calibrate_encoder(sam, [], folder) == verdict


def test_an_encoder_that_disagrees_is_never_used(sam, images, tmp_path, monkeypatch):
    def blinded(source, _):
        steps = openvino.preprocess.PrePostProcessor(CORE.read_model(source))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(1000.0)
        return steps.build()

    monkeypatch.setattr(calibration, "_quantised", blinded)
    assert not calibrate_encoder(sam, images, tmp_path / "encoder").accepted
    assert sam.load_encoder(tmp_path / "encoder") is sam.encoder


def test_too_few_images_leave_the_question_open(sam, images, tmp_path):
    assert calibrate_encoder(sam, images[:1], tmp_path / "encoder") is None
    assert not (tmp_path / "encoder").exists()
