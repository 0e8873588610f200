"""What goes into SAM2 and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask
from maskloop_models.encoders import SAM2, Features

INPUT_PX = SAM2.input_px
GRID = SAM2.levels["coarse"].grid
LOGIT_GRID = SAM2.levels["fine"].grid  # mask logits along a side of the image
MAX_POINTS = 100
READINGS = 3  # of an ambiguous prompt


@dataclass(frozen=True, slots=True)
class Prompt:
    """One object, pointed out by a box, by points on and off it, or by both. Coordinates are pixels."""

    box_xyxy: tuple[float, float, float, float] | None = None
    points_xy: tuple[tuple[float, float], ...] = ()
    positive: tuple[bool, ...] = ()
    # A rough mask for SAM2 to improve on: chances in 0-1, on any grid that spans the image.
    sketch: np.ndarray | None = field(default=None, compare=False)
    # The mask that the last point corrects. With it, the earlier points need no replay.
    previous: Mask | None = None
    reading: int | None = None  # which of SAM2's READINGS to take, in place of the likeliest

    def __post_init__(self) -> None:
        if len(self.points_xy) != len(self.positive):
            raise MaskloopError("A prompt's points and signs differ in number; give one sign for each point.")
        if len(self.points_xy) > MAX_POINTS:
            raise MaskloopError(f"A prompt has more than {MAX_POINTS} points; start the object again.")
        if not self.corners_and_points:
            raise MaskloopError("A prompt is empty; give a box or at least one point.")
        if not all(abs(value) < 1e9 for part in (self.box_xyxy or (), *self.points_xy) for value in part):
            raise MaskloopError("A prompt has a coordinate that no image has; give pixels.")

    @property
    def corners_and_points(self) -> tuple[tuple[float, float], ...]:
        if self.box_xyxy is None:
            return self.points_xy
        x0, y0, x1, y1 = self.box_xyxy
        return (min(x0, x1), min(y0, y1)), (max(x0, x1), max(y0, y1)), *self.points_xy

    @property
    def is_ambiguous(self) -> bool:
        """A lone point may mean a leaf, its plant or the whole row."""
        return self.box_xyxy is None and self.previous is None and len(self.points_xy) == 1


@dataclass(frozen=True, slots=True)
class ScoredMask:
    mask: Mask  # empty if SAM2 sees nothing there
    score: float  # SAM2's own estimate of the mask's IoU


class Example(NamedTuple):
    """An encoded image and true masks of some of its objects."""

    features: Features
    size_hw: tuple[int, int]
    masks: Sequence[Mask]
