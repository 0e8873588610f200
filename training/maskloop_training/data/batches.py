"""Every step of a training, laid out in advance. A tile depends only on the seed and its place in that order,
so a resumed training sees what an uninterrupted one would have, however many processes share the work.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from maskloop_training.data.augment import AugmentedTile, Spot, augmented_tile, rare_spots
from maskloop_training.data.tiles import FittedTile
from maskloop_training.recipe import Augmentation, Objective, Recipe

Batch = tuple[Tensor, dict[str, Tensor]]  # (N, H, W, 3) uint8 images, and the objective's targets


class Step(NamedTuple):
    epoch: int
    positions: range  # in the epoch's order, which wraps round so that every batch is full
    frozen_backbone: bool
    done: float  # the share of the training that is done after this step
    ends_epoch: bool


def lay_out_steps(recipe: Recipe, tiles: int) -> Iterator[Step]:
    ends = np.cumsum([phase.share for phase in recipe.phases])
    for epoch in range(recipe.epochs):
        phase = recipe.phases[np.searchsorted(ends, (epoch + 0.5) / recipe.epochs)]
        batch = max(2, min(phase.batch, tiles))
        count = math.ceil(tiles / batch)
        for index in range(count):
            done = (epoch + (index + 1) / count) / recipe.epochs
            positions = range(index * batch, (index + 1) * batch)
            yield Step(epoch, positions, phase.frozen_backbone, done, index + 1 == count)


def share_of(positions: range, rank: int, processes: int, at_once: int) -> list[range]:
    """Return one process's part of a batch, in chunks that fit its memory.

    Every process gets as many chunks. BatchNorm needs two tiles in each, even if the batch has to grow.
    """
    rounds = math.ceil(len(positions) / (processes * at_once))
    chunks = rounds * processes
    size = max(len(positions), 2 * chunks)
    edges = [positions.start + index * size // chunks for index in range(chunks + 1)]
    return [range(edges[index], edges[index + 1]) for index in range(rank, chunks, processes)]


@dataclass(frozen=True)
class Batches(torch.utils.data.Dataset[Batch]):
    """Indexed by an epoch and a range of positions in it."""

    tiles: Sequence[FittedTile]
    classes: tuple[str, ...]
    size_hw: tuple[int, int]
    augmentation: Augmentation
    objective: type[Objective]
    seed: int

    @cached_property
    def _favoured(self) -> list[Spot]:
        return rare_spots(self.tiles) if self.augmentation.favour_rare else []

    def augmented(self, epoch: int, position: int) -> AugmentedTile:
        index = _order(self.seed, epoch, len(self.tiles))[position % len(self.tiles)]
        rng = np.random.default_rng([self.seed, epoch, position, 1])
        return augmented_tile(self.tiles, index, self.size_hw, self.augmentation, rng, self._favoured)

    def __getitem__(self, key: tuple[int, range]) -> Batch:
        epoch, positions = key
        pixels, instances = zip(*(self.augmented(epoch, position) for position in positions), strict=True)
        return torch.from_numpy(np.stack(pixels)), self.objective.targets(
            instances, self.classes, self.size_hw
        )


@lru_cache(1)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)
