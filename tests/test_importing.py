"""Importing maskloop leaves the process as it was, and neither that nor using it reaches the network."""

import os
import subprocess
import sys

from maskloop_models.privacy import OPT_OUTS, anonymous_hub, without_telemetry

SCRIPT = """
import importlib, logging, os, pathlib, pkgutil, signal, sys, threading, warnings

def stop(why):  # before anything is sent, and where no library can catch it
    print(why, file=sys.stderr, flush=True)
    os._exit(3)

class Doorman:
    opt_outs = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "ultralytics": "YOLO_OFFLINE"}
    opt_outs |= dict.fromkeys(["nncf", "openvino"], "OPENVINO_TELEMETRY_OPTOUT")

    def audit(self, event, arguments):
        if event in ("socket.getaddrinfo", "socket.connect"):
            stop(event)
        if event == "import" and self.opt_outs.get(arguments[0], "PATH") not in os.environ:
            stop(f"{arguments[0]} is imported with its telemetry on")

sys.addaudithook(Doorman().audit)

# What these do as they are imported is the same for every program that uses them.
import cv2, matplotlib.figure, numpy, PIL.Image, pyogrio, rasterio, scipy.sparse, timm, torch
from transformers import Dinov2Model, Sam2Model

def state():
    loggers = ["", "httpx", "huggingface_hub", "matplotlib", "py.warnings", "timm", "torch", "transformers"]
    return {
        "environment": dict(os.environ),
        "logging": [(each.level, each.handlers[:]) for each in map(logging.getLogger, loggers)],
        "warnings": warnings.filters[:],
        "threads": (cv2.getNumThreads(), torch.get_num_threads(), threading.active_count()),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "patched": (PIL.Image.open, PIL.Image.MAX_IMAGE_PIXELS, torch.save, cv2.imread, sys.excepthook),
        "numpy": (numpy.get_printoptions(), numpy.geterr()),
        "path": sys.path[:],
    }

# A program, what needs an extra package, and what only Label Studio's own process imports.
ELSEWHERE = "__main__", ".sdk", "tensorrt_engine", "studio_main"
ELSEWHERE += "addon.exports", "addon.middleware", "addon.settings"
before, changes = state(), []
for package in ("maskloop_core", "maskloop_models", "maskloop_training", "maskloop"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith(ELSEWHERE):
            importlib.import_module(module.name)
            now = state()
            changes += [(module.name, key) for key in now if now[key] != before[key]]
            before = now
assert not changes, changes

from maskloop_models.runtimes.openvino_conversion import convert_checked
from maskloop_models.runtimes.openvino_int8 import quantise_convolutions

class Network(torch.nn.Conv2d):
    def forward(self, image):
        return (super().forward(image),)

image, graph = numpy.ones((1, 3, 8, 8), "float32"), pathlib.Path("graph.xml")
convert_checked(Network(3, 3, 1), [image], [list(image.shape)], graph)
torch.onnx.export(Network(3, 3, 1), (torch.tensor(image),), "graph.onnx", dynamo=False)
quantise_convolutions(pathlib.Path("graph.onnx"), pathlib.Path("int8.xml"), [image])
assert not Doorman.opt_outs.values() & os.environ.keys()
"""


def test_no_module_changes_the_process_or_phones_home(tmp_path):
    (home := tmp_path / "home").mkdir()
    quiet = (*OPT_OUTS, "CI", "OMP_NUM_THREADS", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")  # CI silences OpenVINO
    environment = {name: value for name, value in os.environ.items() if name not in quiet}
    environment |= {"HOME": str(home), "MPLCONFIGDIR": str(tmp_path), "PYTHONWARNINGS": "ignore"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr.decode()
    # The reporters keep an identifier of the user here, and Ultralytics its settings.
    assert not [path for path in home.rglob("*") if path.is_file() and "maskloop" not in path.parts]


def test_the_users_own_variables_come_back_after_nested_use(monkeypatch):
    monkeypatch.setenv("YOLO_OFFLINE", "false")
    with without_telemetry:
        with without_telemetry:
            pass
        assert os.environ["YOLO_OFFLINE"] == "true"
    assert os.environ["YOLO_OFFLINE"] == "false"


def test_a_download_does_not_describe_the_machine(monkeypatch):
    from huggingface_hub import constants
    from huggingface_hub.utils import build_hf_headers

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    with anonymous_hub():
        assert "torch" not in build_hf_headers()["user-agent"]
    assert constants.HF_HUB_DISABLE_TELEMETRY is False
