"""The weights that a fine-tuning starts from: an earlier run's, or an Ultralytics checkpoint's."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn, stack

from maskloop_core.errors import MaskloopError
from maskloop_models.segmenters.run import Run, SegmenterConfig


class Inherited(NamedTuple):
    loaded: int
    layers: int


@dataclass(frozen=True, slots=True)
class Parent:
    path: Path
    classes: tuple[str, ...]
    tensors: dict[str, Tensor]
    config: SegmenterConfig | None = None  # a run's

    @classmethod
    def open(cls, path: Path) -> Parent:
        if path.suffix == ".pt" and not path.is_dir():
            from maskloop_models.yolo_setup import read_checkpoint

            model = read_checkpoint(path)
            return cls(path, tuple(model.names.values()), model.state_dict())
        run = Run.open(path)
        return cls(path, run.config.classes, run.load_network().state_dict(), run.config)

    def load_into(self, network: nn.Module, config: SegmenterConfig) -> Inherited:
        """Load each layer whose shapes all fit. In one with a row for each class, rows follow the names."""
        fresh = network.state_dict()
        wider = replace(config, classes=(*config.classes, "")).build_network().state_dict()
        background = [None] if config.semantic else []
        old_rows, new_rows = [*background, *self.classes], [*background, *config.classes]
        old_tensors = self.tensors if self.config else _renumbered(self.tensors, network)

        def fitted(name: str) -> Tensor | None:
            new, old = fresh[name], old_tensors.get(name)
            if old is None or old.shape[1:] != new.shape[1:]:
                return None
            per_class = wider[name].shape[:1] != new.shape[:1] and len(new) == len(new_rows)
            if per_class and len(old) == len(old_rows):
                known = dict(zip(old_rows, old, strict=True))
                return stack([known.get(label, row) for label, row in zip(new_rows, new, strict=True)])
            return old if old.shape == new.shape else None

        layers: dict[str, dict[str, Tensor | None]] = defaultdict(dict)
        for name in fresh:  # a convolution and its BatchNorm are one layer
            layers[re.sub(r"(\.conv|\.bn)?\.\w+$", "", name)][name] = fitted(name)
        whole = [layer for layer in layers.values() if all(each is not None for each in layer.values())]
        if not whole:
            raise MaskloopError(
                f"No layer of {self.path} fits {config.model}; yolo11n-seg.pt fits improved-yolo11n-seg."
            )
        network.load_state_dict(fresh | {name: each for layer in whole for name, each in layer.items()})
        return Inherited(len(whole), len(layers))


def _renumbered(tensors: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Ultralytics names tensors by their block's position, which each inserted ECA block shifts."""
    from maskloop_models.segmenters.yolo11n_seg.blocks import ECA

    blocks = getattr(network, "model", ())
    positions = [position for position, block in enumerate(blocks) if not isinstance(block, ECA)]
    return {
        f"model.{positions[int(found[1])]}.{found[2]}": tensor
        for name, tensor in tensors.items()
        if (found := re.fullmatch(r"model\.(\d+)\.(.+)", name)) and int(found[1]) < len(positions)
    }
