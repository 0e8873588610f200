"""SAM2's networks in PyTorch, which is how a GPU is used."""

from pathlib import Path

from maskloop_models.runtimes import Graph
from maskloop_models.runtimes.devices import torch_precision
from maskloop_models.runtimes.pytorch import TorchGraph
from maskloop_models.sam2.device_decoder import DeviceDecoder
from maskloop_models.sam2.encoder_network import EncoderNetwork
from maskloop_models.sam2.pretrained import read_decoder, read_model
from maskloop_models.weights import Weights


class TorchNetworks:
    def __init__(self, weights: Weights, device: str) -> None:
        self.precision = torch_precision(device)
        self._weights, self._device = weights, device

    def encoder(self) -> Graph:
        return TorchGraph(EncoderNetwork(read_model(self._weights.folder)), self._device)

    def int8_encoder(self) -> None:
        return None

    def decoder(self, tuned: Path | None = None) -> Graph:
        return DeviceDecoder(read_decoder(self._weights.folder, tuned), self._device)
