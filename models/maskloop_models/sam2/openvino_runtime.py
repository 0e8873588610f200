"""Running the converted networks on a CPU."""

import shutil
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
from maskloop_models.openvino_setup import CORE, cpu_config, native_precision
from maskloop_models.sam2.records import Graph
from maskloop_models.sam2.weights import Weights

ENCODER_FILE, DECODER_FILE = "encoder.xml", "decoder.xml"
_GRAPHS_VERSION = 2


class OpenVinoRuntime:
    device = "cpu"
    batch_size: int | None = None

    def __init__(self, weights: Weights, threads: int | None, progress: Progress) -> None:
        self.folder = _converted(weights, progress)
        self.precision = native_precision()
        self.threads = threads

    def encoder(self, calibrated: Path | None = None) -> Graph:
        return OpenVinoGraph((calibrated or self.folder) / ENCODER_FILE, self.precision, self.threads)

    def decoder(self, tuned: Path | None = None) -> Graph:
        return OpenVinoGraph((tuned or self.folder) / DECODER_FILE, self.precision, self.threads)


class OpenVinoGraph:
    """A converted network. It is compiled at its first use, and serves one call at a time."""

    def __init__(self, file: Path, precision: str, threads: int | None) -> None:
        try:
            self._model = CORE.read_model(file)
        except RuntimeError as error:
            raise MaskloopError(f"{file} is damaged; delete its folder to have it made again.") from error
        self._config = cpu_config(precision, threads)
        self._lock = threading.Lock()

    @cached_property
    def _request(self) -> openvino.InferRequest:
        return CORE.compile_model(self._model, "CPU", self._config).create_infer_request()

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock:
            return self._request.infer(inputs, share_inputs=True).to_tuple()


def _converted(weights: Weights, progress: Progress) -> Path:
    """Convert once for each user and set of weights, and check again with each release of OpenVINO."""
    release = openvino.__version__.partition("-")[0]
    folder = user_cache_path("maskloop") / f"sam2-v{_GRAPHS_VERSION}-openvino-{release}" / weights.digest
    if not folder.is_dir():
        progress("Converting SAM2 for this CPU (first run only)", 0, 0)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / "converting.lock"):
            for abandoned in folder.parent.glob(".partial-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            if not folder.is_dir():
                _convert_in_child(weights.folder, folder)
    return folder


def _convert_in_child(source: Path, target: Path) -> None:
    """Keep PyTorch, and the gigabytes that tracing takes, out of this process."""
    command = [sys.executable, "-P", "-m", "maskloop_models.sam2.conversion", str(source), str(target)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
        assert child.stdout
        last_words = child.stdout.read().decode(errors="replace").strip().rpartition("\n")[2]
        if child.wait():
            cause = last_words or "It was killed; free some memory and try again."
            raise MaskloopError(f"Converting SAM2 failed. {cause}")
