"""The channel shuffle that ALSS and Shuffle Attention both end with."""

import torch
from torch import Tensor


def shuffle_halves(x: Tensor) -> Tensor:
    """Interleave the two halves of the channels: output 2i is input i, output 2i + 1 is input C/2 + i."""
    # Stacking with the channels innermost keeps the channels-last layout, which trains faster.
    halves = x.permute(0, 2, 3, 1).chunk(2, dim=3)
    return torch.stack(halves, dim=4).flatten(3).permute(0, 3, 1, 2)
