"""DINOv2 in PyTorch: as a GPU runs it, and as it is converted to OpenVINO."""

from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import Dinov2Model

from maskloop_models.encoders import DINOV2
from maskloop_models.runtimes.openvino_conversion import convert_checked, patchwork
from maskloop_models.weights import quiet_transformers


class Dinov2Network(nn.Module):
    """(448, 448, 3) uint8 to (1 + 1024, 384) tokens."""

    mean: Tensor
    std: Tensor

    def __init__(self, source: Path) -> None:
        super().__init__()
        with quiet_transformers():
            self.model = Dinov2Model.from_pretrained(source)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]) * 255)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]) * 255)

    def forward(self, rgb: Tensor) -> tuple[Tensor]:
        image = ((rgb.float() - self.mean) / self.std).permute(2, 0, 1)
        return (self.model(image[None]).last_hidden_state[0].float(),)


def convert(source: Path, file: Path) -> None:
    rgb = patchwork(DINOV2.input_px)
    with quiet_transformers():  # tracing reads every property, and one of them warns of an unused loss
        convert_checked(Dinov2Network(source), [rgb], [list(rgb.shape)], file)
