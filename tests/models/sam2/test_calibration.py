import pytest

from maskloop_core.images.tiles import Tile
from maskloop_models.runtimes.openvino_setup import CORE, openvino
from maskloop_models.sam2 import calibration, load_sam2
from maskloop_models.sam2.calibration import calibrate_encoder


@pytest.fixture
def images(demo, monkeypatch):
    """One image calibrates and one validates, which keeps this to a quarter of the time."""
    monkeypatch.setattr(calibration, "_IMAGES", 2)
    monkeypatch.setattr(calibration, "_MIN_OBJECTS", 3)
    return [Tile(sample.path) for sample in demo.samples[:2]]


@pytest.mark.slow
def test_an_encoder_that_agrees_is_adopted_under_a_new_key(images, tmp_path, capfd):
    sam, folder = load_sam2(device="cpu"), tmp_path / "encoder"
    assert sam.calibrated(folder) is sam

    result = calibrate_encoder(sam, [Tile(tmp_path / "missing.jpg"), *images], folder)
    assert result.accepted
    assert calibration.MIN_AGREEMENT <= result.agreement < 1
    assert capfd.readouterr().out == ""
    faster = sam.calibrated(folder)
    assert faster.encoder.key.startswith(f"{sam.encoder.key}-int8-")
    assert faster.calibrated(folder) is faster
    assert calibrate_encoder(sam, [], folder) == result


def test_an_encoder_that_disagrees_is_never_used(sam, images, tmp_path, monkeypatch):
    def blinded(source, target, _):
        steps = openvino.preprocess.PrePostProcessor(CORE.read_model(source))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(1000.0)
        openvino.save_model(steps.build(), target)

    monkeypatch.setattr(calibration, "quantise_transformer", blinded)
    assert not calibrate_encoder(sam, images, tmp_path / "encoder").accepted
    assert sam.calibrated(tmp_path / "encoder") is sam


def test_too_few_images_leave_the_question_open(sam, images, tmp_path):
    assert calibrate_encoder(sam, images[:1], tmp_path / "encoder") is None
    assert not (tmp_path / "encoder").exists()
