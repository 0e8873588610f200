"""PyTorch in float32: the reference that every deployed file is checked against."""

import threading

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class PyTorchRuntime:
    def __init__(self, network: nn.Module) -> None:
        self._network = network.eval()
        self._device = next(network.parameters()).device
        self.description = f"PyTorch on {self._device.type.upper()}"
        self._lock = threading.Lock()  # Ultralytics' head keeps its anchors on itself

    def __call__(self, images: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        with self._lock, torch.no_grad():
            outputs = self._network(torch.from_numpy(images).to(self._device))
        return [output.cpu().numpy() for output in ([outputs] if isinstance(outputs, Tensor) else outputs)]
