"""Choosing a runtime and putting SAM2 together on it."""

from __future__ import annotations

import platform
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from maskloop_core.errors import MaskloopError
from maskloop_core.progress import Progress, silent
from maskloop_models.sam2.decoder import Decoder
from maskloop_models.sam2.encoder import Encoder
from maskloop_models.sam2.openvino_runtime import OpenVinoRuntime
from maskloop_models.sam2.weights import DEFAULT_MODEL, Weights, find_weights

if TYPE_CHECKING:
    from maskloop_models.sam2.torch_runtime import TorchRuntime


class Sam2:
    """An encoder and a decoder. Neither remembers an image, and both may be called from any thread."""

    def __init__(self, weights: Weights, runtime: OpenVinoRuntime | TorchRuntime) -> None:
        self.weights, self.runtime = weights, runtime
        self.encoder = Encoder(f"sam2.1-{weights.digest}-{runtime.precision}", runtime.encoder())
        self._usual_encoder = self.encoder
        with safe_open(weights.tensors, "numpy") as tensors:
            frequencies = tensors.get_tensor("prompt_encoder.shared_embedding.positional_embedding")
        self.decoder = Decoder(runtime.decoder(), frequencies, runtime.batch_size)

    def load_decoder(self, folder: Path | None) -> Decoder:
        """Load what `tune_decoder` made from these weights, or with no folder, the stock decoder anew."""
        if folder and self.weights.read_manifest(folder) is None:
            raise MaskloopError(f"{folder} holds no decoder for these SAM2 weights; tune one again.")
        try:
            return replace(self.decoder, graph=self.runtime.decoder(folder))
        except SafetensorError as error:
            raise MaskloopError(f"The decoder in {folder} is damaged; tune one again.") from error

    def load_encoder(self, folder: Path) -> Encoder:
        """Return the int8 encoder that `calibrate_encoder` accepted, or else the usual one.

        Asking again is cheap once it has been assigned to `encoder`, so each process can follow the folder.
        """
        calibration = (self.weights.read_manifest(folder) or {}).get("calibration")
        if not (calibration and isinstance(self.runtime, OpenVinoRuntime)):
            return self._usual_encoder
        key = f"{self._usual_encoder.key}-int8-{calibration}"
        return self.encoder if self.encoder.key == key else Encoder(key, self.runtime.encoder(folder))


def load_sam2(
    name_or_folder: str | Path = DEFAULT_MODEL,
    *,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress = silent,
) -> Sam2:
    """Load any size of SAM2.1.

    The device "cpu" means OpenVINO, on `threads` threads or all cores. "cuda", "cuda:N", "mps" and
    "torch-cpu" mean PyTorch, and "auto" takes a GPU if there is one.
    """
    weights = find_weights(name_or_folder, progress)
    device = _best_device() if device == "auto" else device
    if device == "cpu":
        return Sam2(weights, OpenVinoRuntime(weights, threads, progress))
    from maskloop_models.sam2.torch_runtime import TorchRuntime

    return Sam2(weights, TorchRuntime(weights, device.removeprefix("torch-")))


def _best_device() -> str:
    # Asking PyTorch costs seconds and hundreds of megabytes, so it is asked only where a GPU is likely.
    if shutil.which("nvidia-smi") or (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        import torch

        if torch.cuda.is_available():
            return "cuda"
        if torch.backends.mps.is_available():
            return "mps"
    return "cpu"
