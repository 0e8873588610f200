"""Choosing the scale at which a model sees images, from the sizes of the labelled objects."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.placement import Placement, ground_resolution_m, read_placement
from maskloop_core.geometry.mask import Window
from maskloop_core.images import MAX_IMAGE_PIXELS, Pixels, as_raster, read_rgb
from maskloop_core.tiling.grain import GRAIN_PX, likeness_of_tiles, measure_grain
from maskloop_core.tiling.grid import grid

if TYPE_CHECKING:
    from maskloop_core.geo.raster import Raster

_OBJECTS_ACROSS = 32  # a view that is wider than this many small objects shows them too small
_SEEN_PX = 24  # the least that a small object should measure in the model's input
_NEVER_CUT_PX = 1024  # labelled images up to this size hold no detail that tiles would bring out
SAME_SCALE = 1.4  # models tolerate objects this much smaller than those they learned from
_CLOSE_UP_SHARE = 1 / 3  # of the frame's side, which a close-up's typical object spans
_LIKENESS_AGAINST_CLOSE_UPS = 1.2  # people rarely cut close-ups out of frames, so that takes clear evidence
MIN_TILE_PX = 128
_MOST_OCTAVES = 2
_IMAGES_EXAMINED = 24


@dataclass(frozen=True, slots=True)
class Tiling:
    """The scale at which a model learned. `Tiling()` cuts nothing."""

    tile_hw: tuple[int, int] | None = None
    whole_up_to_px: int = 0  # an image with no longer side is not cut
    grain: tuple[float, ...] = ()  # of the labelled images, if all of them were seen whole
    close_ups: bool = False  # their objects filled much of the frame
    ground_resolution_m: float | None = None
    bands: Bands = ()
    object_share: float | None = None  # the typical labelled object's size, as a share of its tile's

    @classmethod
    def choose(cls, dataset: Dataset, input_px: int) -> Tiling:
        """Choose for a model that scales whatever it is shown to `input_px` on the longer side."""
        labelled = [sample for sample in dataset.samples if sample.instances]
        by_size = defaultdict(list)
        for sample in labelled:
            by_size[round(2 * math.log2(max(sample.size_hw)))].append(sample)
        whole: list[Sample] = []
        tile_px = None
        for _, samples in sorted(by_size.items()):
            if tile_px := _tile_px(samples, input_px):
                break
            whole += samples
        if not whole:
            if tile_px is None:
                return cls()
            return cls((tile_px, tile_px), round(SAME_SCALE * tile_px))._measured(labelled)
        sizes = sorted((sample.size_hw for sample in whole), key=max)
        tile_hw = sizes[len(sizes) // 2]
        tiling = cls(tile_hw, round(SAME_SCALE * max(sizes[-1])))._measured(whole)
        if tile_px:  # larger labelled images needed cutting, which settles it for the others
            return tiling
        return replace(tiling, grain=_grain(whole, tile_hw), close_ups=_are_close_ups(whole))

    def windows(self, size_hw: tuple[int, int], image: Path | Pixels, bands: Bands = ()) -> list[Window]:
        """Return the views to take of an image: one window over all of it, or its tiles that hold data.

        A photograph is decoded only if it is larger than the images that the model learned from.
        """
        whole = [Window.whole(size_hw)]
        if self.tile_hw is None:
            return whole
        # A map is never a close-up, and neither is a raster too large for a camera to have taken.
        if (
            isinstance(image, Path)
            and (placement := _placement(image))
            and (placement.source.crs_wkt or math.prod(size_hw) > MAX_IMAGE_PIXELS)
        ):
            return self._raster_windows(self.tile_hw, image, bands, placement)
        if max(size_hw) <= self.whole_up_to_px:
            return whole
        tiles = grid(size_hw, self.tile_hw)
        if not self.grain:
            return tiles
        rgb = read_rgb(image, bands=bands) if isinstance(image, Path) else image
        needed = _LIKENESS_AGAINST_CLOSE_UPS if self.close_ups else 1
        return tiles if likeness_of_tiles(rgb, self.tile_hw, self.grain) > needed else whole

    def fixed(self, tile_px: int) -> Tiling:
        """Return a tiling that cuts every larger image into squares of this side, whatever they show."""
        if tile_px < MIN_TILE_PX:
            raise MaskloopError(f"Tiles of {tile_px} px show too little; give at least {MIN_TILE_PX}.")
        return Tiling((tile_px, tile_px), tile_px, bands=self.bands)

    def bands_for(self, image: Path | Pixels, chosen: Bands = ()) -> Bands:
        """Return the user's choice, or else the bands that the model learned from if the image has them."""
        if chosen or not (self.bands and isinstance(image, Path)):
            return chosen
        raster = as_raster(image)
        return self.bands if raster and raster.count >= max(self.bands) else ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Tiling:
        return TypeAdapter(cls).validate_python(stored)

    def _measured(self, samples: Sequence[Sample]) -> Tiling:
        """Note the objects' size, and the resolution and bands if the samples are rasters or their tiles."""
        placed = {s.path: place for s in _some(samples) if (place := _placement(s.path, s.bands))}
        resolutions = [resolution for path in placed if (resolution := ground_resolution_m(path))]
        shares = [
            size_share(instance, self._seen_hw(sample.size_hw))
            for sample in samples
            for instance in sample.instances
        ]
        return replace(
            self,
            object_share=round(median_low(shares), 4),
            ground_resolution_m=median_low(resolutions) if resolutions else None,
            bands=max((placement.source.bands for placement in placed.values()), default=()),
        )

    def _seen_hw(self, size_hw: tuple[int, int]) -> tuple[int, int]:
        return self.tile_hw if self.tile_hw and max(size_hw) > self.whole_up_to_px else size_hw

    def _raster_windows(
        self, tile_hw: tuple[int, int], path: Path, bands: Bands, placement: Placement
    ) -> list[Window]:
        raster = as_raster(path, bands)
        zoom = 1.0
        if self.ground_resolution_m and (resolution := ground_resolution_m(path)):
            # In half octaves, so that flights at about the same height share a grid.
            octaves = round(2 * math.log2(self.ground_resolution_m / resolution)) / 2
            zoom = 2 ** min(max(octaves, -_MOST_OCTAVES), _MOST_OCTAVES)
        size_hw = placement.window.size_hw
        if max(size_hw) <= self.whole_up_to_px * zoom:
            return [Window.whole(size_hw)]
        return tiles_with_data(size_hw, tile_hw, zoom, raster)


def tiles_with_data(
    size_hw: tuple[int, int], tile_hw: tuple[int, int], zoom: float, raster: Raster | None
) -> list[Window]:
    tiles = grid(size_hw, (math.ceil(tile_hw[0] * zoom), math.ceil(tile_hw[1] * zoom)))
    return [tile for tile in tiles if raster is None or raster.has_data(tile)]


def size_share(instance: Instance, tile_hw: tuple[int, int]) -> float:
    return math.sqrt(instance.mask.area / math.prod(tile_hw))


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
    return tile_px if side > SAME_SCALE * tile_px else None


def _are_close_ups(samples: Sequence[Sample]) -> bool:
    shares = [
        max(instance.mask.box_xyxy.size_hw) / max(sample.size_hw)
        for sample in samples
        for instance in sample.instances
    ]
    return median_low(shares) > _CLOSE_UP_SHARE


def _grain(samples: Sequence[Sample], tile_hw: tuple[int, int]) -> tuple[float, ...]:
    grains = []
    for sample in _some(samples):
        with suppress(UnreadableImageError):  # whoever trains on the image reports it
            grains.append(
                measure_grain(read_rgb(sample.path, bands=sample.bands, at_least_px=2 * GRAIN_PX), tile_hw)
            )
    return tuple(np.mean(grains, axis=0).round(3).tolist()) if grains else ()


def _placement(path: Path, bands: Bands = ()) -> Placement | None:
    with suppress(UnreadableImageError):  # whoever reads the pixels reports it
        return read_placement(path, bands)
    return None


def _some(samples: Sequence[Sample]) -> Sequence[Sample]:
    return samples[:: math.ceil(len(samples) / _IMAGES_EXAMINED)]
