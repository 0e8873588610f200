"""Running the converted networks on a CPU."""

import subprocess
import sys
import threading
from functools import cached_property
from pathlib import Path

import numpy as np
import openvino
from filelock import FileLock
from platformdirs import user_cache_path

from maskloop_core.errors import MaskloopError
from maskloop_core.progress import Progress
from maskloop_models.sam2.weights import Weights

ENCODER_FILE, DECODER_FILE = "encoder.xml", "decoder.xml"
GRAPH_VERSION = 0  # of the networks' inputs and outputs


def native_precision() -> str:
    """Choose bf16 where the CPU computes in it. On Arm OpenVINO would choose float16, with less range."""
    return "bf16" if "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"


class OpenVinoGraph:
    """A converted network. It is compiled at its first use, and serves one call at a time on all its threads."""

    def __init__(self, file: Path, precision: str, threads: int | None) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": threads or 0,
            "ENABLE_CPU_PINNING": False,  # the server and the worker share the cores
        }

    @cached_property
    def _request(self) -> openvino.InferRequest:
        return openvino.Core().compile_model(self._file, "CPU", self._config).create_infer_request()

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock:
            return self._request.infer(inputs, share_inputs=True).to_tuple()


def converted(weights: Weights, progress: Progress) -> Path:
    """Return the folder of the converted networks, which is made once for each user and set of weights."""
    folder = user_cache_path("maskloop") / f"sam2-v{GRAPH_VERSION}" / weights.digest
    if not folder.is_dir():
        progress("Converting SAM2 for this CPU (first run only)", 0, 0)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                _convert_in_child(weights.folder, folder)
    return folder


def _convert_in_child(source: Path, target: Path) -> None:
    """Keep PyTorch, and the gigabytes that tracing takes, out of this process."""
    command = [sys.executable, "-P", "-m", "maskloop_models.sam2.conversion", str(source), str(target)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        assert child.stdout
        last_words = child.stdout.read().decode(errors="replace").strip().rpartition("\n")[2]
        if child.wait():
            cause = last_words or "It was killed; free some memory and try again."
            raise MaskloopError(f"Converting SAM2 failed. {cause}")
