"""Cross-entropy over the pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from maskloop_core.dataset import Instance
from maskloop_core.label_map import label_map
from maskloop_core.mask import Window


class PixelObjective:
    sums_over_batch = False

    def __init__(self, network: nn.Module) -> None:
        """Needs nothing of the network."""

    @staticmethod
    def targets(
        views: Sequence[Sequence[Instance]], classes: Sequence[str], size_hw: tuple[int, int]
    ) -> dict[str, Tensor]:
        maps = [label_map(view, classes, Window.whole(size_hw)) for view in views]
        return {"classes": torch.from_numpy(np.stack(maps))}

    def __call__(self, outputs: Tensor, targets: dict[str, Tensor]) -> Tensor:
        return functional.cross_entropy(outputs.float(), targets["classes"].long())
