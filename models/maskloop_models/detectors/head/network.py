"""A four-level U-Net over SAM2's 64x64 grid. It finds objects and leaves their classes to `classifier`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskloop_models.encoders import DINOV2, SAM2, Features
from maskloop_models.sam2.records import GRID

FINE = 4  # pixels along a cell, in a map of which object each pixel belongs to
_WIDTH = 48
_LEVELS = 4
_FIRST_GAIN = 2  # a short schedule has no time to grow the blocks' share of the signal
_CHANNEL_DROPOUT = 0.2


class Maps(NamedTuple):
    """Cells run row by row, and lengths are in cells. These are always on the CPU."""

    quality: Tensor  # (4096,) logits of how well each cell's box fits an object
    boxes_xyxy: Tensor  # (4096, 4)
    foreground: Tensor  # (128, 128) logits


def cell_centres_xy() -> Tensor:
    steps = torch.arange(GRID) + 0.5
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)


def cell_shares(owners: Tensor, count: int) -> Tensor:
    """Turn a (256, 256) map of numbers below `count` into (count, 4096): each one's share of each cell."""
    by_cell = F.pixel_unshuffle(owners[None], FINE).flatten(1).long()
    return torch.zeros(count, GRID * GRID).scatter_add_(0, by_cell, torch.full(by_cell.shape, 1 / FINE**2))


class HeadNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.coarse = _Projection(SAM2.levels["coarse"].channels)
        self.patches = _Projection(DINOV2.levels["patches"].channels)
        self.down = nn.ModuleList(_Block() for _ in range(_LEVELS))
        self.up = nn.ModuleList(_Block() for _ in range(_LEVELS + 1))
        self.out = nn.Conv2d(_WIDTH, 1 + 4 + 4, 1)
        self.out.weight.data *= 0.1
        self.out.bias = nn.Parameter(torch.tensor([-2.0] + [1.0] * 4 + [-1.0] * 4))
        self.centres_xy = cell_centres_xy()

    def standardise(self, examples: Sequence[Features]) -> None:
        self.coarse.standardise([torch.tensor(features["coarse"][::4, ::4]) for features in examples])
        self.patches.standardise([torch.tensor(features["patches"][::2, ::2]) for features in examples])

    def kernels(self) -> list[nn.Parameter]:
        return [block.kernel for block in self.modules() if isinstance(block, _Block)]

    def embed(self, features: Features) -> Tensor:
        """Blend both encoders' features into (64, 64, width), which is cheap to warp."""
        coarse, patches = self.coarse(features["coarse"]), self.patches(features["patches"])
        step = GRID // len(patches)
        return (coarse.view(-1, step, len(patches), step, _WIDTH) + patches[:, None, :, None]).view_as(coarse)

    def forward(self, embedded: Tensor) -> Maps:
        x, skips = embedded[None].permute(0, 3, 1, 2), []
        for level, block in enumerate(self.down):
            x = block(F.avg_pool2d(x, 2) if level else x)
            skips.append(x)
        skips.pop()
        for level, block in enumerate(self.up):
            x = block(F.interpolate(x, scale_factor=2) + skips.pop() if level and skips else x)
        quality, log_reach, quarters = self.out(x)[0].float().cpu().split([1, 4, 4])
        reach = log_reach.flatten(1).T.clamp(max=5).exp()
        boxes = torch.cat([self.centres_xy - reach[:, :2], self.centres_xy + reach[:, 2:]], dim=1)
        return Maps(quality.flatten(), boxes, F.pixel_shuffle(quarters, 2)[0])


class _Projection(nn.Linear):
    """Standardising and channel dropout are folded into the weights, to spare passes over the features."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels, _WIDTH)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def standardise(self, grids: Sequence[Tensor]) -> None:
        std, self.mean = torch.std_mean(torch.cat(list(grids)).flatten(0, 1).to(self.weight), dim=0)
        self.scale = 1 / std.clamp(min=1e-2)

    def forward(self, grid: np.ndarray) -> Tensor:  # type: ignore[override]
        weight = self.weight * F.dropout(self.scale, _CHANNEL_DROPOUT, self.training)
        bias = self.bias - (weight * self.mean).sum(dim=1)
        kind = weight.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        return F.linear(torch.tensor(grid, dtype=dtype, device=weight.device), weight, bias)


class _Block(nn.Module):
    """A residual 3x3 convolution. Its kernel is stored as the matrix that Muon makes orthogonal."""

    def __init__(self) -> None:
        super().__init__()
        self.kernel = nn.Parameter(nn.Linear(3 * 3 * _WIDTH, _WIDTH).weight.data)
        self.norm = nn.GroupNorm(4, _WIDTH)
        nn.init.constant_(self.norm.weight, _FIRST_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel.view(_WIDTH, 3, 3, _WIDTH).permute(0, 3, 1, 2)
        return x + F.silu(self.norm(F.conv2d(x, kernel, padding=1)))
