"""What the loop gives a detector, and what it gets back."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.images import Pixels
from maskloop_core.progress import Progress
from maskloop_models.sam2 import Features

MAX_OBJECTS = 300  # in one scene

Box = tuple[float, float, float, float]


class Scene(Protocol):
    """An image, or a tile of one. A detector reads only the form that it needs."""

    @property
    def size_hw(self) -> tuple[int, int]: ...

    def pixels(self) -> Pixels:
        """May be a reduced copy."""

    def features(self) -> Features:
        """SAM2's "coarse" level, with DINOv2's "patches", "summary" and "colours"."""


@dataclass(frozen=True, slots=True)
class Lesson:
    scene: Scene
    instances: tuple[Instance, ...]  # in the scene's pixels
    partial: bool = False  # what lies outside the instances is unknown

    @property
    def reviewed(self) -> bool:
        return all(instance.provenance is not Provenance.MODEL for instance in self.instances)

    def unit_boxes(self) -> Tensor:
        """Return the masks' minimum bounding boxes, (N, 4) xyxy, with the scene as the unit square."""
        boxes = torch.tensor([instance.mask.box_xyxy for instance in self.instances]).view(-1, 4)
        return boxes / torch.tensor(self.scene.size_hw[::-1] * 2)


@dataclass(frozen=True, slots=True)
class Detection:
    """One object, with the scene as the unit square."""

    box_xyxy: Box
    label: str
    score: float
    support: np.ndarray | None = None  # a square grid: how much each cell seems to belong to the object


class Detector(Protocol):
    @property
    def labels(self) -> tuple[str, ...]:
        """The classes that it has been shown, sorted."""

    def fit(self, lessons: Sequence[Lesson], share: float, seed: int, progress: Progress) -> None:
        """Go on learning from the present weights, for this share of a full schedule."""

    def detect(self, scene: Scene) -> list[Detection]:
        """Return every plausible object, unlikely ones included. Safe to call from several threads."""

    def tensors(self) -> dict[str, Tensor]: ...

    def restore(self, tensors: dict[str, Tensor], labels: Sequence[str]) -> None: ...


def labels_in(lessons: Sequence[Lesson]) -> tuple[str, ...]:
    return tuple(sorted({instance.label for lesson in lessons for instance in lesson.instances}))


def lesson_order(lessons: Sequence[Lesson], rng: random.Random) -> Iterator[int]:
    """Yield positions without end. People's lessons fill every other turn, however many the model wrote."""
    groups = [
        group
        for reviewed in (True, False)
        if (group := [index for index, lesson in enumerate(lessons) if lesson.reviewed == reviewed])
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
