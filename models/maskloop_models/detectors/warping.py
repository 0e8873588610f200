"""Random flips, zooms and shifts of a square grid together with the boxes on it."""

import math
import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_ZOOMED_SHARE = 0.7  # the rest keep their values exact, as the detector will meet them
_LOG_ZOOM = 0.4
_LOG_STRETCH = 0.15


@dataclass(frozen=True, slots=True)
class Warp:
    """Maps the warped square to its source, both spanning -1 to 1."""

    matrix: Tensor  # (2, 2)
    offset: Tensor  # (2,)

    @classmethod
    def draw(cls, rng: random.Random) -> "Warp":
        spans, offset = [1.0, 1.0], [0.0, 0.0]
        if rng.random() < _ZOOMED_SHARE:
            zoom = rng.uniform(-_LOG_ZOOM, _LOG_ZOOM)
            spans = [math.exp(zoom + rng.uniform(-_LOG_STRETCH, _LOG_STRETCH)) for _ in spans]
            offset = [rng.uniform(-1, 1) * (1 - span) for span in spans]
        matrix = torch.diag(torch.tensor([span * rng.choice((-1, 1)) for span in spans]))
        return cls(matrix.flip(1) if rng.random() < 0.5 else matrix, torch.tensor(offset))

    def grid(self, values: Tensor, mode: str = "bilinear") -> Tensor:
        """Warp (1, C, S, S) values. What comes from outside the source is zero."""
        side = values.shape[-1]
        steps = (torch.arange(side) + 0.5) * 2 / side - 1
        source = (
            steps[None, :, None] * self.matrix[:, 0] + steps[:, None, None] * self.matrix[:, 1] + self.offset
        )
        return F.grid_sample(values.float(), source[None], mode, align_corners=False)

    def cells(self, values: Tensor) -> Tensor:
        """Do what `grid` does to (S, S, C) values, as two matrix products, whose gradient is as cheap."""
        side = len(values)
        steps = (torch.arange(side) + 0.5) * 2 / side - 1
        sources = steps * self.matrix.sum(dim=1, keepdim=True) + self.offset[:, None]
        across, down = (1 - (sources[..., None] - steps).abs() * side / 2).clamp(min=0).to(values)
        warped = across @ (down @ values.flatten(1)).view_as(values)
        return warped if self.matrix[0, 0] else warped.transpose(0, 1).contiguous()

    def boxes(self, boxes_xyxy: Tensor) -> Tensor:
        """Warp (N, 4) boxes on the unit square, and clip them to it."""
        corners = (boxes_xyxy.view(-1, 2, 2) * 2 - 1 - self.offset) @ self.matrix.inverse().T
        return (torch.cat([corners.amin(dim=1), corners.amax(dim=1)], dim=1).clamp(-1, 1) + 1) / 2
