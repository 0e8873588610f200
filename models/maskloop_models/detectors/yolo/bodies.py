"""All of a YOLO but its head: (N, 3, H, W) RGB in 0 to 1 becomes a list of feature maps, finest first."""

import logging
from pathlib import Path

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.functional import normalize

from maskloop_core.errors import MaskloopError
from maskloop_models.detectors.catalog import DEFAULT_BACKBONE
from maskloop_models.privacy import anonymous_hub
from maskloop_models.yolo_setup import C2f, Conv, Detect, read_checkpoint

_NECK_WIDTHS = (64, 128, 256)  # YOLOv8n's, at strides 8, 16 and 32


class CheckpointBody(nn.Module):
    """The layers of any Ultralytics detection checkpoint, which is read without running code from it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        *layers, head = read_checkpoint(path).model
        if not isinstance(head, Detect):
            raise MaskloopError(f"{path} has a {type(head).__name__} head; name YOLO detection weights.")
        self.layers = nn.ModuleList(layers).requires_grad_()
        self.wiring = [layer.f for layer in layers]  # the positions of the layers that feed each one
        self.outputs, self.head_weights = head.f, head.state_dict()

    def forward(self, x: Tensor) -> list[Tensor]:
        done: list[Tensor] = []
        for layer, reads in zip(self.layers, self.wiring, strict=True):
            if isinstance(reads, list):
                done.append(layer([done[index] for index in reads]))
            else:
                done.append(layer(done[reads] if done else x))
        return [done[index] for index in self.outputs]


class TimmBody(nn.Module):
    """An ImageNet backbone under YOLOv8's neck."""

    def __init__(self, name: str, *, pretrained: bool) -> None:
        super().__init__()
        logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that the classifier is left out
        try:
            with anonymous_hub():
                self.backbone = timm.create_model(
                    name, pretrained=pretrained, features_only=True, out_indices=(-3, -2, -1)
                )
        except Exception as error:  # timm, the hub client and its HTTP library each raise their own
            raise MaskloopError(
                f"timm cannot load {name} ({type(error).__name__}); check the name and the connection."
            ) from error
        if self.backbone.feature_info.reduction() != [8, 16, 32]:
            raise MaskloopError(
                f"{name} has no feature pyramid; choose a backbone such as {DEFAULT_BACKBONE}."
            )
        fine, middle, coarse = _NECK_WIDTHS
        channels = self.backbone.feature_info.channels()
        self.lateral = nn.ModuleList(Conv(*pair) for pair in zip(channels, _NECK_WIDTHS, strict=True))
        self.up_middle, self.up_fine = C2f(coarse + middle, middle), C2f(middle + fine, fine)
        self.halve_fine, self.halve_middle = Conv(fine, fine, 3, 2), Conv(middle, middle, 3, 2)
        self.down_middle, self.down_coarse = C2f(fine + middle, middle), C2f(middle + coarse, coarse)
        self.head_weights: dict[str, Tensor] = {}

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = self.backbone(normalize(x, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
        fine, middle, coarse = (lateral(level) for lateral, level in zip(self.lateral, levels, strict=True))
        middle = self.up_middle(torch.cat([F.interpolate(coarse, scale_factor=2), middle], dim=1))
        fine = self.up_fine(torch.cat([F.interpolate(middle, scale_factor=2), fine], dim=1))
        middle = self.down_middle(torch.cat([self.halve_fine(fine), middle], dim=1))
        return [fine, middle, self.down_coarse(torch.cat([self.halve_middle(middle), coarse], dim=1))]


def build_body(source: Path | str, *, pretrained: bool) -> CheckpointBody | TimmBody:
    """`source` is a file of Ultralytics weights or the name of a timm backbone."""
    return CheckpointBody(source) if isinstance(source, Path) else TimmBody(source, pretrained=pretrained)
