"""C2_Ghost, ECA and DySample."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from maskloop_models.yolo_setup import C2f, Conv


class Ghost(nn.Module):
    """GhostNet's module (Han et al. 2020). Its cheap half is 3x3, as in the paper; Ultralytics' is 5x5."""

    def __init__(self, inputs: int, outputs: int, activated: bool = True) -> None:
        super().__init__()
        half = outputs // 2
        self.primary = Conv(inputs, half, 1, act=activated)
        self.cheap = Conv(half, half, 3, g=half, act=activated)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], dim=1)


class GhostBottleneck(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = Ghost(channels, channels // 2)
        self.expand = Ghost(channels // 2, channels, activated=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.expand(self.squeeze(x))


class C2Ghost(C2f):
    """C3k2's frame around one Ghost bottleneck."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.m = nn.ModuleList([GhostBottleneck(outputs // 2)])


class ECA(nn.Module):
    """Efficient channel attention (Wang et al. 2020): a channel's gate mixes its mean and its neighbours'."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gates = self.mix(x.mean(dim=(2, 3)).unsqueeze(1)).sigmoid()  # (N, 1, C)
        return x * gates.transpose(1, 2).unsqueeze(3)


class DySample(nn.Module):
    """Doubles a map by sampling at learned offsets (Liu et al. 2023): static scope, linear then shuffle."""

    GROUPS = 4
    SCOPE = 0.25

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.group_width = channels // self.GROUPS
        self.offset = nn.Conv2d(channels, 2 * self.GROUPS * 4, 1)
        nn.init.normal_(self.offset.weight, std=0.001)
        nn.init.zeros_(self.offset.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        offsets = functional.pixel_shuffle(self.offset(x).float() * self.SCOPE, 2)  # in input pixels
        dx, dy = offsets.chunk(2, dim=1)  # (N, groups, 2H, 2W) each
        # Integer ranges would trace to a float64 grid, which onnxruntime refuses.
        columns = torch.arange(2 * width, dtype=torch.float32, device=x.device) + 0.5
        rows = torch.arange(2 * height, dtype=torch.float32, device=x.device)[:, None] + 0.5
        grid = torch.stack([(columns + 2 * dx) / width - 1, (rows + 2 * dy) / height - 1], dim=4)
        groups = x.float().reshape(-1, self.group_width, height, width)
        sampled = functional.grid_sample(
            groups, grid.flatten(0, 1), padding_mode="border", align_corners=False
        )
        doubled = sampled.reshape(-1, self.GROUPS * self.group_width, 2 * height, 2 * width)
        return doubled.to(x.dtype, memory_format=torch.channels_last)
