"""Shuffle Attention, Meta-ACONC and MS-CAM."""

import torch
from torch import Tensor, nn

from maskloop_models.segmenters.shuffle import shuffle_halves


class ShuffleAttention(nn.Module):
    """Zhang and Yang 2021. Half of each group of channels is gated by its mean, half pixel by pixel."""

    def __init__(self, channels: int, groups: int = 8) -> None:
        super().__init__()
        self.channels, self.half_width = channels, channels // (2 * groups)
        self.channel_weight = nn.Parameter(torch.zeros(self.half_width, 1, 1))
        self.channel_bias = nn.Parameter(torch.ones(self.half_width, 1, 1))
        self.spatial_weight = nn.Parameter(torch.zeros(self.half_width, 1, 1))
        self.spatial_bias = nn.Parameter(torch.ones(self.half_width, 1, 1))
        self.norm = nn.GroupNorm(self.half_width, self.half_width)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        first, second = x.reshape(-1, 2 * self.half_width, height, width).chunk(2, dim=1)
        channel_gate = self.channel_weight * first.mean(dim=(2, 3), keepdim=True) + self.channel_bias
        spatial_gate = self.spatial_weight * self.norm(second) + self.spatial_bias
        gated = torch.cat([first * channel_gate.sigmoid(), second * spatial_gate.sigmoid()], dim=1)
        return shuffle_halves(gated.to(x.dtype).reshape(-1, self.channels, height, width))


class MetaAconC(nn.Module):
    """Ma et al. 2021: an activation that learns, per image and channel, how far to switch between two slopes.

    Departures: the reference's two BatchNorms are absent, as the paper's parameter count requires. The
    sigmoid, which the paper's equation drops, is kept.
    """

    def __init__(self, channels: int, hidden: int = 16) -> None:
        super().__init__()
        self.p1 = nn.Parameter(torch.randn(channels, 1, 1))
        self.p2 = nn.Parameter(torch.randn(channels, 1, 1))
        self.switch = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, hidden, 1),
            nn.Conv2d(hidden, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        gap = (self.p1 - self.p2).to(x.dtype) * x
        return gap * (self.switch(x) * gap).sigmoid() + self.p2.to(x.dtype) * x


class MSCAM(nn.Module):
    """Dai et al. 2021: gates a map by the sum of a per-pixel and a whole-image channel context."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()

        def context() -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(channels, hidden, 1),
                nn.BatchNorm2d(hidden),
                nn.ReLU(inplace=True),
                nn.Conv2d(hidden, channels, 1),
                nn.BatchNorm2d(channels),
            )

        self.local = context()
        self.whole = nn.Sequential(nn.AdaptiveAvgPool2d(1), context())

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.local(x) + self.whole(x)).sigmoid()
