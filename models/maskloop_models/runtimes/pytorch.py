"""Running a network in PyTorch."""

import threading

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from maskloop_models.runtimes.devices import autocast, torch_device


class PyTorchRuntime:
    """A segmenter in float32: the reference that every deployed file is checked against."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network.eval()
        self._device = next(network.parameters()).device
        self.description = f"PyTorch on {self._device.type.upper()}"
        self._lock = threading.Lock()  # Ultralytics' head keeps its anchors on itself

    def __call__(self, images: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        with self._lock, torch.no_grad():
            outputs = self._network(torch.from_numpy(images).to(self._device))
        return [output.cpu().numpy() for output in ([outputs] if isinstance(outputs, Tensor) else outputs)]


class TorchGraph:
    """A network of any inputs and outputs, in the device's fast precision."""

    def __init__(self, network: nn.Module, device: str) -> None:
        self._network = network.to(torch_device(device)).eval()
        self.device = device
        self._lock = threading.Lock()  # bounds the memory, and MPS is not safe across threads

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        with self._lock:
            return [output.contiguous().cpu().numpy() for output in self.run(*map(self.upload, inputs))]

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=torch_device(self.device))

    def run(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.inference_mode(), autocast(self.device):
            return self._network(*inputs)
