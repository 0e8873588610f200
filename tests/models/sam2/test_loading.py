import subprocess
import sys

import huggingface_hub
import pytest

from maskloop_core.errors import MaskloopError
from maskloop_models.sam2 import converted, load_sam2

SECOND_START = """
import sys
reached = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and reached.append(event))
from maskloop_models.sam2 import Prompt, load_sam2
import numpy
sam = load_sam2(device="cpu")
sam.decoder.decode(sam.encoder.encode(numpy.zeros((9, 9, 3), "uint8")), (9, 9), [Prompt((1, 1, 5, 5))])
assert not reached, reached
assert not {"torch", "transformers"} & set(sys.modules)
"""

SIGNAL_AFTER_TWO_MODELS = """
import signal, numpy
from maskloop_models.sam2 import Prompt, load_sam2
first, second = load_sam2(device="cpu"), load_sam2(device="cpu")
features = first.encoder.encode(numpy.zeros((9, 9, 3), "uint8"))
second.decoder.decode(features, (9, 9), [Prompt((1, 1, 5, 5))])
del first, second
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_second_start_needs_neither_pytorch_nor_the_network(sam):
    done = subprocess.run([sys.executable, "-c", SECOND_START], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_ctrl_c_is_still_handled_after_models_are_freed_in_the_order_they_were_made(sam):
    assert subprocess.check_output([sys.executable, "-c", SIGNAL_AFTER_TWO_MODELS]).strip() == b"interrupted"


def test_a_local_folder_shares_the_hub_models_key(sam):
    assert load_sam2(sam.weights.folder, device="cpu").encoder.key == sam.encoder.key


@pytest.mark.parametrize(
    ("checkpoint", "size"),
    [
        ("sam2.1_hiera_tiny.pt", "tiny"),
        ("x/sam2.1_hiera_base_plus.pt", "base-plus"),
        ("sam2.1_l.pt", "large"),
    ],
)
def test_a_missing_checkpoint_is_answered_with_the_hub_name(checkpoint, size):
    with pytest.raises(MaskloopError, match=f"facebook/sam2.1-hiera-{size}"):
        load_sam2(checkpoint)


def test_a_model_that_cannot_be_fetched_is_named(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(MaskloopError, match="nobody/nothing is not a folder and cannot be downloaded"):
        load_sam2("nobody/nothing")


def test_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(MaskloopError, match=r"has no config\.json"):
        load_sam2(tmp_path)


def test_an_unknown_device_is_refused():
    with pytest.raises(MaskloopError, match="cannot use the device 'abacus'"):
        load_sam2(device="abacus")


def test_damaged_weights_fail_in_one_line_and_leave_no_conversion(sam, tmp_path, monkeypatch):
    monkeypatch.setattr(converted, "user_cache_path", lambda _: tmp_path / "cache")
    (tmp_path / "config.json").write_bytes((sam.weights.folder / "config.json").read_bytes())
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(MaskloopError, match=r"^Converting SAM2 failed.*download the model again\.$"):
        load_sam2(tmp_path, device="cpu")
    assert not list((tmp_path / "cache").rglob("*.xml"))
