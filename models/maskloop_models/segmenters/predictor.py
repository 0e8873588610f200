"""From an image of any size to its instances."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels, read_size_hw
from maskloop_core.tiling import predict_tiled
from maskloop_models.runtimes import Runtime
from maskloop_models.segmenters.decoding import decode_detections, decode_regions
from maskloop_models.segmenters.framing import as_input, fitted_hw, read_fitted
from maskloop_models.segmenters.run import Card


@dataclass(frozen=True, slots=True)
class Predictor:
    """A trained segmenter on one runtime. Several threads may call it at once."""

    card: Card
    runtime: Runtime

    def predict(self, image: str | Path | Pixels, min_score: float | None = None) -> tuple[Instance, ...]:
        """Segment an image file or an (H, W, 3) RGB array, in tiles if the run's scale calls for them.

        By default, instances are kept from the score that did best on the run's validation images.
        """
        source = image if isinstance(image, np.ndarray) else Path(image)
        size_hw = read_size_hw(source) if isinstance(source, Path) else _size_of_array(source)
        card = self.card
        decode = decode_regions if card.semantic else decode_detections
        threshold = card.min_score if min_score is None else min_score

        def predict_window(window: Window) -> Iterator[Instance]:
            outputs = self.runtime(as_input(read_fitted(source, size_hw, window, card.imgsz)))
            return decode(
                outputs, card.classes, fitted_hw(window.size_hw, card.imgsz), window.size_hw, threshold
            )

        return tuple(predict_tiled(card.tiling.windows(size_hw, source), predict_window))


def _size_of_array(pixels: Pixels) -> tuple[int, int]:
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise MaskloopError(f"The image is {pixels.dtype} {pixels.shape}; give uint8 RGB shaped (H, W, 3).")
    return pixels.shape[0], pixels.shape[1]
