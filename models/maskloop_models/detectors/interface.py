"""What the loop gives a detector, and what it gets back."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from maskloop_core.dataset import Instance, is_reviewed
from maskloop_core.geometry.mask import Mask
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress
from maskloop_models.encoders import Features

Box = tuple[float, float, float, float]
ReadFeatures = Callable[[Tile], Features]  # gives what the detector `needs`


@dataclass(frozen=True, slots=True)
class TileSample:
    """One tile of a labelled image. Its masks are in the tile's pixels."""

    name: str  # the image's
    tile: Tile
    instances: tuple[Instance, ...]
    partial: bool = False  # what lies outside the instances and the labelled area is unknown
    labelled_area: Mask | None = None

    @property
    def reviewed(self) -> bool:
        return is_reviewed(self.instances)

    def unit_boxes(self) -> Tensor:
        """Return the masks' minimum bounding boxes, (N, 4) xyxy, with the tile as the unit square."""
        boxes = torch.tensor([instance.mask.box_xyxy for instance in self.instances]).view(-1, 4)
        return boxes / torch.tensor(self.tile.size_hw[::-1] * 2)


@dataclass(frozen=True, slots=True)
class Detection:
    """One object, with the tile as the unit square. Its grids span the tile."""

    box_xyxy: Box
    label: str
    score: float
    sketch: np.ndarray | None = None  # square: how much each cell seems to belong to it, for SAM2 to improve
    mask: np.ndarray | None = None  # boolean: a finished mask, for which SAM2 is not asked


class Detector(Protocol):
    @property
    def needs(self) -> tuple[str, ...]:
        """The encoders' levels that it reads, and "pixels" if it reads those."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes that it has been shown."""

    def fit(
        self, samples: Sequence[TileSample], read: ReadFeatures, share: float, seed: int, progress: Progress
    ) -> None:
        """Go on learning from the present weights, for this share of a full schedule."""

    def detect(self, features: Features) -> list[Detection]:
        """Return every plausible object, unlikely ones included. Safe to call from several threads."""

    def tensors(self) -> dict[str, Tensor]: ...

    def restore(self, tensors: dict[str, Tensor], labels: Sequence[str]) -> None: ...


def labels_in(samples: Sequence[TileSample]) -> tuple[str, ...]:
    return tuple(sorted({instance.label for sample in samples for instance in sample.instances}))


def sample_order(samples: Sequence[TileSample], rng: random.Random) -> Iterator[int]:
    """Yield positions without end. People's samples fill every other turn, however many the model wrote."""
    groups = [
        group
        for reviewed in (True, False)
        if (group := [index for index, sample in enumerate(samples) if sample.reviewed == reviewed])
    ]
    decks: list[list[int]] = [[] for _ in groups]
    while True:
        for group, deck in zip(groups, decks, strict=True):
            if not deck:
                deck += rng.sample(group, len(group))
            yield deck.pop()


def rate_factor(step: int, steps: int) -> float:
    """Scale a learning rate: a short warm-up, then straight down to zero."""
    return min((step + 1) / 20, 1 - step / steps)
