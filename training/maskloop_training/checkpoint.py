"""The state of an unfinished training."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from maskloop_core.files import staged

Row = dict[str, float]  # one epoch of the history


@dataclass
class Checkpoint:
    fingerprint: str  # of the settings and the data
    weights: dict[str, Tensor]
    step: int = 0
    losses: list[float] = field(default_factory=list)  # of the epoch under way
    history: list[Row] = field(default_factory=list)
    optimisers: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        return cls(**torch.load(path, map_location="cpu", weights_only=True))

    def save(self, path: Path) -> None:
        with staged(path) as aside:
            torch.save(vars(self), aside)
