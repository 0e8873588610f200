"""Losses over a map with one class for each pixel."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from maskloop_core.dataset import Instance
from maskloop_core.geometry.label_map import label_map
from maskloop_core.geometry.mask import Window


class CrossEntropy:
    sums_over_batch = False

    def __init__(self, network: nn.Module, class_counts: Sequence[int]) -> None:
        """The pixels say all that is needed."""

    @staticmethod
    def targets(
        tiles: Sequence[Sequence[Instance]], classes: Sequence[str], size_hw: tuple[int, int]
    ) -> dict[str, Tensor]:
        maps = [label_map(tile, classes, Window.whole(size_hw)) for tile in tiles]
        return {"classes": torch.from_numpy(np.stack(maps))}

    def __call__(self, outputs: Tensor, targets: dict[str, Tensor]) -> Tensor:
        return functional.cross_entropy(outputs.float(), targets["classes"].long())


class CrossEntropyAndDice(CrossEntropy):
    """Dice weighs every class alike, so that one with few pixels, such as a lesion, is learned early."""

    def __call__(self, outputs: Tensor, targets: dict[str, Tensor]) -> Tensor:
        predicted = outputs.float().softmax(dim=1)
        true = torch.zeros_like(predicted).scatter_(1, targets["classes"].long().unsqueeze(1), 1)
        shared, total = (predicted * true).sum(dim=(0, 2, 3)), (predicted + true).sum(dim=(0, 2, 3))
        return super().__call__(outputs, targets) + (1 - (2 * shared + 1) / (total + 1)).mean()
