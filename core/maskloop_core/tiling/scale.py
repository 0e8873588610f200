"""Choosing the scale at which a model sees images, from the sizes of the labelled objects."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.images import Pixels
from maskloop_core.mask import Window
from maskloop_core.tiling.grid import grid

_OBJECTS_ACROSS = 32  # a view that is wider than this many small objects shows them too small
_SEEN_PX = 24  # the least that a small object should measure in the model's input
_NEVER_CUT_PX = 1024  # labelled images up to this size hold no detail that tiles would bring out
_SAME_SCALE = 1.4  # models tolerate objects this much smaller than those they learned from


@dataclass(frozen=True, slots=True)
class Tiling:
    """The scale at which a model learned. `Tiling()` cuts nothing."""

    tile_hw: tuple[int, int] | None = None
    whole_up_to_px: int = 0  # an image with no longer side is never cut
    grain: tuple[float, ...] = ()  # of the labelled images, if they were seen whole

    @classmethod
    def choose(cls, dataset: Dataset, input_px: int) -> Tiling:
        """Choose for a model that scales whatever it is shown to `input_px` on the longer side."""
        by_size = defaultdict(list)
        for sample in dataset.samples:
            if sample.instances:
                by_size[round(2 * math.log2(max(sample.size_hw)))].append(sample)
        whole: list[Sample] = []
        tile_px = None
        for _, samples in sorted(by_size.items()):
            if tile_px := _tile_px(samples, input_px):
                break
            whole += samples
        if not whole:
            return cls((tile_px, tile_px), round(_SAME_SCALE * tile_px)) if tile_px else cls()
        sizes = sorted((sample.size_hw for sample in whole), key=max)
        return cls(sizes[len(sizes) // 2], round(_SAME_SCALE * max(sizes[-1])))

    def windows(self, size_hw: tuple[int, int], image: Path | Pixels) -> list[Window]:
        """Return the views to take of an image: its tiles, or one window over all of it.

        `image` is read only if it is larger than the images that the model learned from.
        """
        if self.tile_hw is None or max(size_hw) <= self.whole_up_to_px:
            return [Window.whole(size_hw)]
        return grid(size_hw, self.tile_hw)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Tiling:
        tile_hw = stored["tile_hw"] and tuple(stored["tile_hw"])
        return cls(tile_hw, stored["whole_up_to_px"], tuple(stored["grain"]))


def _tile_px(samples: Sequence[Sample], input_px: int) -> int | None:
    """Return the tile side for labelled images of about one size, or None if they are best seen whole."""
    lengths = defaultdict(list)
    for sample in samples:
        for instance in sample.instances:
            lengths[instance.label].append(max(instance.mask.box_xyxy.size_hw))
    small = np.percentile(np.concatenate(list(lengths.values())), 25)
    # A leaf must stay in one piece, however small the lesions on it.
    large = max(np.median(of_class) for of_class in lengths.values())
    side = max(max(sample.size_hw) for sample in samples)
    if side <= max(_OBJECTS_ACROSS * small, _NEVER_CUT_PX):
        return None
    widest = small * min(_OBJECTS_ACROSS, input_px / _SEEN_PX)
    # Doublings of the input size keep the grid, and so the cached tiles, the same from round to round.
    doublings = max(0, math.floor(math.log2(widest / input_px)), math.ceil(math.log2(large / input_px)))
    tile_px = input_px << doublings
    return tile_px if side > _SAME_SCALE * tile_px else None
