"""The frozen image encoders, and the shapes of what each gives. Importing this loads none of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

Features = dict[str, np.ndarray]  # float16 and channels last, by the name of the level


@dataclass(frozen=True, slots=True)
class Level:
    grid: int  # cells along a side of the image
    channels: int

    @property
    def shape(self) -> tuple[int, ...]:
        """One cell for the whole image is a plain vector."""
        return (self.channels,) if self.grid == 1 else (self.grid, self.grid, self.channels)


@dataclass(frozen=True, slots=True)
class EncoderSpec:
    name: str
    input_px: int  # every image is stretched to a square of this side
    levels: Mapping[str, Level] = field(hash=False)


SAM2 = EncoderSpec("sam2", 1024, {"coarse": Level(64, 256), "medium": Level(128, 64), "fine": Level(256, 32)})
DINOV2 = EncoderSpec(
    "dinov2", 448, {"patches": Level(32, 384), "summary": Level(1, 384), "colours": Level(64, 3)}
)
