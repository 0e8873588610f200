"""The training images, tiled and scaled once, in a file that every process maps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from maskloop_core.dataset import Instance, Sample
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.images import Pixels
from maskloop_core.labelled_area import blanked
from maskloop_core.progress import Progress
from maskloop_core.tiling import cut_instances
from maskloop_models.segmenters.framing import padded_hw, read_fitted
from maskloop_models.segmenters.run import SegmenterConfig


@dataclass(frozen=True, slots=True)
class FittedTile:
    """A whole image or one of its tiles, exactly as prediction would show it to the network."""

    file: Path
    offset: int
    size_hw: tuple[int, int]
    instances: tuple[Instance, ...]

    def pixels(self) -> Pixels:
        return np.memmap(self.file, np.uint8, "r", self.offset, (*self.size_hw, 3))


def prepare_tiles(
    samples: Sequence[Sample], config: SegmenterConfig, file: Path, progress: Progress
) -> tuple[FittedTile, ...]:
    tiles = []
    with file.open("wb") as stream:
        for done, sample in enumerate(samples):
            progress("Preparing images", done, len(samples))
            for window in config.tiling.windows(sample.size_hw, sample.path, sample.bands):
                area = sample.labelled_area and sample.labelled_area.clipped(window)
                if sample.labelled_area and not area:
                    continue
                pixels = read_fitted(sample.path, sample.size_hw, window, config.imgsz, sample.bands)
                size_hw = pixels.shape[0], pixels.shape[1]
                if area:
                    known = resampled(area.shifted(-window.x0, -window.y0), window.size_hw, size_hw)
                    pixels = blanked(pixels, known.to_array(size_hw))
                instances = tuple(
                    replace(instance, mask=mask)
                    for instance in cut_instances(sample.instances, window)
                    if (mask := resampled(instance.mask, window.size_hw, size_hw))
                )
                tiles.append(FittedTile(file, stream.tell(), size_hw, instances))
                stream.write(pixels.tobytes())
    return tuple(tiles)


def count_labels(tiles: Sequence[FittedTile]) -> Counter[str]:
    return Counter(instance.label for tile in tiles for instance in tile.instances)


def large_object_px(tiles: Sequence[FittedTile]) -> float:
    lengths = [max(each.mask.box_xyxy.size_hw) for tile in tiles for each in tile.instances]
    return float(np.percentile(lengths or [0], 90))


def typical_hw(tiles: Sequence[FittedTile]) -> tuple[int, int]:
    """Return the input size that wastes least on padding: that of the tile with the median shape."""
    sizes = sorted((tile.size_hw for tile in tiles), key=lambda size_hw: size_hw[0] / size_hw[1])
    return padded_hw(sizes[len(sizes) // 2])
