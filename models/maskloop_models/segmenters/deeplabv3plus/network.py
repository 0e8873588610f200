"""DeepLabv3+ on MobileNetV2 with the paper's Banana-ASPP and MS-CAMs, each of which can be left out."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from maskloop_models.segmenters.deeplabv3plus.blocks import MSCAM, MetaAconC, ShuffleAttention

BACKBONE = "mobilenetv2_100.ra_in1k"
LOW_LEVEL, HIGH_LEVEL = 24, 320  # the backbone's channels at strides 4 and 16
DETAIL, CONTEXT = 48, 256  # the decoder's two inputs


class ASPP(nn.Module):
    def __init__(self, shuffle_attention: bool, acon: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            _unit(HIGH_LEVEL, CONTEXT, kernel, dilation, acon)
            for kernel, dilation in ((1, 1), (3, 6), (3, 12), (3, 18))
        )
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), _unit(HIGH_LEVEL, CONTEXT, acon=acon))
        self.attention = ShuffleAttention(5 * CONTEXT) if shuffle_attention else nn.Identity()
        self.project = _unit(5 * CONTEXT, CONTEXT, acon=acon)

    def forward(self, x: Tensor) -> Tensor:
        maps = [branch(x) for branch in self.branches]
        return self.project(self.attention(torch.cat([*maps, self.pooled(x).expand_as(maps[0])], dim=1)))


class DeepLabV3Plus(nn.Module):
    """Returns (N, classes, H, W) logits. Training needs a batch of two or more, for the pooled BatchNorms."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        num_classes: int,
        *,
        shuffle_attention: bool = True,
        acon: bool = True,
        cam_widths: Sequence[int] | None = (4, 4, 4),  # on the detail, the context and their concatenation
    ) -> None:
        super().__init__()

        def attention(position: int, channels: int) -> nn.Module:
            return MSCAM(channels, cam_widths[position]) if cam_widths else nn.Identity()

        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)
        self.backbone = timm.create_model(BACKBONE, features_only=True, output_stride=16, out_indices=(1, 4))
        self.detail = nn.Sequential(_unit(LOW_LEVEL, DETAIL), attention(0, DETAIL))
        self.context = nn.Sequential(ASPP(shuffle_attention, acon), attention(1, CONTEXT))
        self.decoder = nn.Sequential(
            attention(2, CONTEXT + DETAIL),
            _unit(CONTEXT + DETAIL, 256, 3),
            nn.Dropout(0.5),
            _unit(256, 256, 3),
            nn.Dropout(0.1),
        )
        self.classifier = nn.Conv2d(256, num_classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        low, high = self.backbone((images - self.mean) / self.deviation)
        joined = torch.cat([_resized(self.context(high), low), self.detail(low)], dim=1)
        return _resized(self.classifier(self.decoder(joined)), images)


build = DeepLabV3Plus


def _unit(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, acon: bool = False) -> nn.Module:
    # The bias is redundant before a BatchNorm, but the paper's count includes it.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation),
        nn.BatchNorm2d(outputs),
        MetaAconC(outputs) if acon else nn.ReLU(inplace=True),
    )


def _resized(x: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(x, like.shape[2:], mode="bilinear", align_corners=True)
