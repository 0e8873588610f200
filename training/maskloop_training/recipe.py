"""What a model's subpackage tells the shared trainer: how to schedule, augment and score its training."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, Protocol

from torch import Tensor, nn

from maskloop_core.dataset import Instance
from maskloop_models.segmenters.catalog import find_architecture


@dataclass(frozen=True, slots=True)
class Augmentation:
    """Flips are always on."""

    mosaic: float = 0.0  # how often a tile is made of four images
    favour_rare: bool = False  # the other three of those, or else some of the tiles, show rare classes
    mixup: float = 0.0  # how often two tiles are blended
    zoom: float = 1.0  # the largest factor, in or out
    degrees: float = 0.0
    quarter_turns: bool = False
    hue: float = 0.0  # of the colour circle
    saturation: float = 0.0  # relative, like brightness
    brightness: float = 0.0
    noise: float = 0.0  # the largest deviation, in grey levels


@dataclass(frozen=True, slots=True)
class Phase:
    share: float  # of the epochs
    batch: int
    frozen_backbone: bool = False


@dataclass(frozen=True, slots=True)
class Recipe:
    epochs: int
    phases: tuple[Phase, ...]
    augmentation: Augmentation
    objective: type[Objective]
    optimiser: Literal["sgd", "adamw", "muon"]
    rate: float
    final_rate: float  # reached along a cosine
    weight_decay: float
    momentum: float = 0.9
    warmup_share: float = 0.0  # of the epochs
    steady_share: float = 0.0  # of the epochs: the rate falls only after these
    warmup_momentum: float | None = None  # SGD's, at the first step
    backbone_rate: float = 1.0  # relative to `rate`
    fixed_pooled_norms: bool = False  # BatchNorms on pooled 1x1 maps keep their statistics
    crop_px: int | None = None  # of each tile, the network is shown a square of at most this side


@dataclass(frozen=True, slots=True)
class Situation:
    """What a default recipe adapts to."""

    tiles: int  # images or tiles in an epoch
    on_gpu: bool
    fine_tuning: bool
    pretrained: bool
    imgsz: int
    large_object_px: float  # nine in ten objects are no longer, in the network's input

    def rate_for(self, fresh_rate: float) -> float:
        """A rate that suits random weights would wipe out what a trained run knows."""
        return fresh_rate / 5 if self.fine_tuning else fresh_rate

    def epochs_for(self, shown: float, share_of_tile: float = 1) -> int:
        """Show the network about so many tiles, or crops of them, but no pixel more than 300 times."""
        return round(min(300 / share_of_tile, max(50 if self.on_gpu else 5, shown / self.tiles)))


class Objective(Protocol):
    sums_over_batch: bool  # the recipes' rates are meant for the batch's summed loss, not its mean

    def __init__(self, network: nn.Module, class_counts: Sequence[int]) -> None:
        """`class_counts` gives the number of training objects of each class."""

    @staticmethod
    def targets(
        tiles: Sequence[Sequence[Instance]], classes: Sequence[str], size_hw: tuple[int, int]
    ) -> dict[str, Tensor]:
        """Encode the true instances of a batch."""

    def __call__(self, outputs: Any, targets: dict[str, Tensor]) -> Tensor:
        """Return the mean loss of the batch."""


@dataclass(frozen=True, slots=True)
class Method:
    paper_recipe: Recipe
    default_recipe: Callable[[Situation], Recipe]
    load_pretrained: Callable[[nn.Module], None] | None = None
    initialise: Callable[[nn.Module], None] | None = None  # the default recipe's change to random weights


def method_of(model: str) -> Method:
    return import_module(f"maskloop_training.{find_architecture(model).package}.method").METHOD
