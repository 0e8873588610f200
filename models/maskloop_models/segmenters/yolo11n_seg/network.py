"""YOLO11n-seg with the paper's four changes, each of which can be left out. Without any, it is stock."""

from torch import nn

from maskloop_models.segmenters.yolo import (
    Layer,
    Yolo11Head,
    YoloNetwork,
    joined_with,
    nearest_upsampling,
    pyramid_pooling,
)
from maskloop_models.segmenters.yolo11n_seg.blocks import ECA, C2Ghost, DySample
from maskloop_models.segmenters.yolo11n_seg.fsas import C2FSAS
from maskloop_models.yolo_setup import C2PSA, C3k2, Conv


def build(
    num_classes: int, *, ghost: bool = True, fsas: bool = True, eca: bool = True, dysample: bool = True
) -> YoloNetwork:
    def deep_stage(inputs: int, outputs: int) -> nn.Module:
        return C2Ghost(inputs, outputs) if ghost else C3k2(inputs, outputs, c3k=True)

    def upsampling(channels: int) -> nn.Module:
        return DySample(channels) if dysample else nearest_upsampling()

    def channel_attention() -> list[Layer]:
        return [Layer(ECA())] if eca else []

    return YoloNetwork(
        [
            Layer(Conv(3, 16, 3, 2)),
            Layer(Conv(16, 32, 3, 2)),
            Layer(C3k2(32, 64, e=0.25)),
            Layer(Conv(64, 64, 3, 2)),
            Layer(C3k2(64, 128, e=0.25), "c3"),
            Layer(Conv(128, 128, 3, 2)),
            Layer(deep_stage(128, 128), "c4"),
            Layer(Conv(128, 256, 3, 2)),
            Layer(deep_stage(256, 256)),
            *channel_attention(),
            Layer(pyramid_pooling(256)),
            Layer(C2FSAS(256) if fsas else C2PSA(256, 256), "c5"),
            Layer(upsampling(256)),
            joined_with("c4"),
            Layer(C3k2(384, 128), "n4"),
            Layer(upsampling(128)),
            joined_with("c3"),
            Layer(C3k2(256, 64), "p3"),
            Layer(Conv(64, 64, 3, 2)),
            joined_with("n4"),
            Layer(C3k2(192, 128), "p4"),
            Layer(Conv(128, 128, 3, 2)),
            joined_with("c5"),
            Layer(deep_stage(384, 256)),
            *channel_attention(),
            Layer(Yolo11Head(num_classes, (64, 128, 256)), reads=("p3", "p4", "previous")),
        ]
    )
