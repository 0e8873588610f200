"""The paper's two blocks, with the details that only its authors' public modules give."""

from typing import Literal

import torch
from torch import Tensor, nn

from maskloop_models.segmenters.shuffle import shuffle_halves
from maskloop_models.yolo_setup import Conv

Shortcut = Literal["identity", "conv", "pool", "pool+conv"]


class ALSS(nn.Module):
    """Adaptive lightweight channel splitting and shuffling.

    The first `alpha` of the channels take the shortcut; the rest pass a bottleneck `beta` times as wide.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        alpha: float,
        beta: float,
        shortcut: Shortcut = "identity",
        stride: int = 1,
    ) -> None:
        super().__init__()
        side = int(alpha * inputs)
        main = inputs - side
        hidden = int(beta * main)
        self.widths = [side, main]
        self.main = nn.Sequential(
            Conv(main, hidden, 3),
            Conv(hidden, hidden, 3, stride, g=hidden, act=False),
            Conv(hidden, outputs - side, 3),
        )
        self.shortcut = nn.Sequential()
        if "pool" in shortcut:
            self.shortcut.append(nn.AvgPool2d(3, stride, padding=1))
        if "conv" in shortcut:
            self.shortcut.append(Conv(side, side, 3, 1 if "pool" in shortcut else stride))

    def forward(self, x: Tensor) -> Tensor:
        side, main = x.split(self.widths, dim=1)
        return shuffle_halves(torch.cat([self.main(main), self.shortcut(side)], dim=1))


class MSCA(nn.Module):
    """Multi-scale channel attention: gates each channel by summaries of the map pooled to four grids."""

    GRIDS = (1, 3, 3, 5)

    def __init__(self, channels: int, activated: bool = False) -> None:
        super().__init__()
        width = channels // 32
        self.reduce = nn.Sequential(nn.Conv2d(channels, width, 3, bias=False), nn.SiLU())
        self.branches = nn.ModuleList(
            nn.Conv2d(width, width, k, groups=width, bias=False) for k in self.GRIDS
        )
        self.activation = nn.SiLU() if activated else nn.Identity()
        self.expand = nn.Conv2d(width * len(self.GRIDS), channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        pooled = {k: adaptive_average(reduced, k) for k in sorted(set(self.GRIDS))}
        summaries = [branch(pooled[k]) for k, branch in zip(self.GRIDS, self.branches, strict=True)]
        return x * self.expand(self.activation(torch.cat(summaries, dim=1))).sigmoid()


def adaptive_average(x: Tensor, cells: int) -> Tensor:
    """Equal `adaptive_avg_pool2d`, which ONNX cannot express unless `cells` divides the size."""

    def averaging(length: int) -> Tensor:  # (cells, length)
        cell = torch.arange(cells, dtype=torch.float32, device=x.device)[:, None]
        position = torch.arange(length, dtype=torch.float32, device=x.device)
        inside = ((position + 1) * cells > cell * length) & (position * cells < (cell + 1) * length)
        weights = inside.float()
        return (weights / weights.sum(dim=1, keepdim=True)).to(x.dtype)

    return averaging(x.shape[2]) @ x @ averaging(x.shape[3]).transpose(0, 1)
