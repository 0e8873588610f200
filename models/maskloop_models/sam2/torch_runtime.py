"""Running the networks in PyTorch, which is how a GPU is used."""

import threading
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from maskloop_core.errors import MaskloopError
from maskloop_models.sam2.decoder_network import DecoderNetwork
from maskloop_models.sam2.encoder_network import EncoderNetwork
from maskloop_models.sam2.pretrained import read_model
from maskloop_models.sam2.records import Graph
from maskloop_models.sam2.weights import DECODER_TENSORS, Weights


class TorchRuntime:
    batch_size: int | None = 32

    def __init__(self, weights: Weights, device: str) -> None:
        try:
            torch.zeros(1, device=device)
        except (AssertionError, RuntimeError) as error:
            raise MaskloopError(
                f"PyTorch cannot use the device {device!r} here; choose auto, cpu, cuda, mps or torch-cpu."
            ) from error
        self.device = device
        has_bf16 = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
        self.precision = "bf16" if has_bf16 else "f32"
        self._weights = weights

    def encoder(self) -> Graph:
        return _TorchGraph(EncoderNetwork(read_model(self._weights.folder)), self.device, self.precision)

    def decoder(self, tuned: Path | None = None) -> Graph:
        network = DecoderNetwork(read_model(self._weights.folder))
        if tuned:
            network.load_state_dict(load_file(tuned / DECODER_TENSORS))
        return _TorchGraph(network, self.device, self.precision)


class _TorchGraph:
    def __init__(self, network: nn.Module, device: str, precision: str) -> None:
        self._network = network.to(device).eval()
        self._device, self._precision = device, precision
        self._lock = threading.Lock()  # bounds the memory, and MPS is not safe across threads

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        with self._lock, torch.inference_mode(), autocast(self._device, self._precision):
            outputs = self._network(*(torch.tensor(array, device=self._device) for array in inputs))
            return [output.contiguous().cpu().numpy() for output in outputs]


def autocast(device: str, precision: str) -> torch.autocast:
    return torch.autocast(torch.device(device).type, torch.bfloat16, enabled=precision == "bf16")
