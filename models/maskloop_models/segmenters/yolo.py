"""What the two YOLO segmenters share: a network wired from a table of layers, and Ultralytics' head.

Ultralytics' YAML parser cannot track the channels of blocks that it does not know, so the tables are Python.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from maskloop_models.yolo_setup import SPPF, Concat, Segment, initialize_weights

STRIDES = (8, 16, 32)


class Layer(NamedTuple):
    module: nn.Module
    name: str = ""  # set if a later layer reads this one's output
    reads: tuple[str, ...] = ()  # a list of these outputs is its input; by default, the previous output is


class YoloNetwork(nn.Module):
    """In training, returns the raw maps that Ultralytics' loss takes. In evaluation, returns:

    detections  (N, 4 + classes + prototypes, anchors): centre x, y, width, height in pixels, class
                probabilities, mask coefficients
    prototypes  (N, prototypes, H / 4, W / 4)
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        self.model = nn.ModuleList(layer.module for layer in layers)  # Ultralytics' name, so its weights fit
        self.wiring = [(layer.name, layer.reads) for layer in layers]
        initialize_weights(self)

    def forward(self, x: Tensor) -> Any:
        kept = {}
        for module, (name, reads) in zip(self.model, self.wiring, strict=True):
            kept["previous"] = x
            x = module([kept[source] for source in reads] if reads else x)
            if name:
                kept[name] = x
        return x


class Yolo11Head(Segment):
    """Has a depthwise class branch."""

    # Ultralytics reads these from the class, and its parser overwrites `legacy` for the whole process.
    legacy = False
    export = True
    dynamic = True

    def __init__(
        self, num_classes: int, channels: Sequence[int], reg_max: int = 16, prototypes: int = 32
    ) -> None:
        super().__init__(num_classes, nm=prototypes, npr=channels[0], reg_max=reg_max, ch=channels)
        self.stride = torch.tensor(STRIDES, dtype=torch.float32)
        self.bias_init()


class Yolo8Head(Yolo11Head):
    """Has a dense class branch."""

    legacy = True


def joined_with(name: str) -> Layer:
    return Layer(Concat(), reads=("previous", name))


def nearest_upsampling() -> nn.Module:
    return nn.Upsample(scale_factor=2, mode="nearest")


def pyramid_pooling(channels: int) -> nn.Module:
    """Return SPPF as YOLOv8 and YOLO11 have it; the class alone leaves out the first activation."""
    block = SPPF(channels, channels)
    block.cv1.act = nn.SiLU()
    return block
