"""From an image of any size to its instances."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maskloop_core.dataset import Instance
from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels, read_size_hw
from maskloop_core.images.tiles import array_size_hw
from maskloop_core.tiling import predict_tiled
from maskloop_core.tiling.covering import TileScale
from maskloop_models.runtimes import Runtime
from maskloop_models.segmenters.decoding import decode_detections, decode_regions
from maskloop_models.segmenters.framing import as_input, fitted_hw, read_fitted
from maskloop_models.segmenters.run import SegmenterConfig


@dataclass(frozen=True, slots=True)
class Predictor:
    """A trained segmenter on one runtime. Several threads may call it at once."""

    config: SegmenterConfig
    runtime: Runtime

    def predict(
        self, image: str | Path | Pixels, min_score: float | None = None, bands: Bands = ()
    ) -> tuple[Instance, ...]:
        """Segment an image file or an (H, W, 3) RGB array, in tiles if the run's scale calls for them.

        By default, instances are kept from the score that did best on the run's validation images, and a
        raster is read in the bands that the model learned from.
        """
        return self.predict_with_scale(image, min_score, bands)[0]

    def predict_with_scale(
        self, image: str | Path | Pixels, min_score: float | None = None, bands: Bands = ()
    ) -> tuple[tuple[Instance, ...], TileScale]:
        source = image if isinstance(image, np.ndarray) else Path(image)
        size_hw = read_size_hw(source) if isinstance(source, Path) else array_size_hw(source)
        config = self.config
        bands = config.tiling.bands_for(source, bands)
        decode = decode_regions if config.semantic else decode_detections
        threshold = config.min_score if min_score is None else min_score

        def predict_window(window: Window) -> Iterator[Instance]:
            outputs = self.runtime(as_input(read_fitted(source, size_hw, window, config.imgsz, bands)))
            return decode(
                outputs, config.classes, fitted_hw(window.size_hw, config.imgsz), window.size_hw, threshold
            )

        windows = config.tiling.windows(size_hw, source, bands)
        return tuple(predict_tiled(windows, predict_window)), TileScale.of(windows, len(windows))
