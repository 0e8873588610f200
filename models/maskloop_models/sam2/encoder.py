"""From pixels to features, whichever runtime does the work."""

from dataclasses import dataclass

import cv2
import numpy as np

from maskloop_core.images import Pixels
from maskloop_models.encoders import SAM2, Features
from maskloop_models.runtimes import Graph
from maskloop_models.sam2.records import INPUT_PX

INT8_MARK = "-int8"  # in the key of an encoder that is not the exact one


@dataclass(frozen=True, slots=True)
class Encoder:
    key: str  # weights and precision: features with equal keys are interchangeable
    graph: Graph

    def encode(self, rgb: Pixels) -> Features:
        return dict(zip(SAM2.levels, self.graph(stretch_to_input(rgb)), strict=True))


def stretch_to_input(rgb: Pixels) -> np.ndarray:
    """Return (1024, 1024, 3) uint8. A side that shrinks is averaged, and one that grows is interpolated."""
    height, width = rgb.shape[:2]
    shrunk = cv2.resize(rgb, (min(width, INPUT_PX), min(height, INPUT_PX)), interpolation=cv2.INTER_AREA)
    return cv2.resize(shrunk, (INPUT_PX, INPUT_PX), interpolation=cv2.INTER_LINEAR)
