"""The state of an unfinished training, and the weights that a fine-tuning starts from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from maskloop_core.files import staged
from maskloop_models.segmenters.run import Run, SegmenterConfig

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


def inherited_weights(parent: Run, config: SegmenterConfig, fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """Take the parent's weights. In the layers with a row for each class, rows follow the classes' names."""
    old = parent.load_network().state_dict()
    wider = replace(config, classes=(*config.classes, "")).build_network().state_dict()
    background = [None] if config.semantic else []
    old_rows, new_rows = [*background, *parent.config.classes], [*background, *config.classes]
    weights = {}
    for name, tensor in fresh.items():
        per_class = wider[name].shape[:1] != tensor.shape[:1] and len(tensor) == len(new_rows)
        if per_class and old[name].shape[1:] == tensor.shape[1:] and len(old[name]) == len(old_rows):
            known = dict(zip(old_rows, old[name], strict=True))
            weights[name] = torch.stack(
                [known.get(label, row) for label, row in zip(new_rows, tensor, strict=True)]
            )
        else:
            weights[name] = old[name] if old[name].shape == tensor.shape else tensor
    return weights
