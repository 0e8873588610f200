"""Images made whole again: the tiles of a raster are measured, mapped and drawn as that raster."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from maskloop_core.dataset import Instance, Sample
from maskloop_core.files import staged
from maskloop_core.geo.placement import Placement, Source, read_placement
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels, as_raster, read_rgb
from maskloop_core.names import UniqueNames
from maskloop_core.tiling.grid import partition
from maskloop_core.tiling.merge import hull, meeting
from maskloop_core.tiling.seams import OBJECT_ID, join_across_seams

_CHUNK_PX = 4096  # of a raster, read at a time


@dataclass(frozen=True)
class Mosaic:
    """An image and its objects. A photograph, or a raster that was never cut, is a mosaic of one tile."""

    name: str
    tiles: Mapping[Window, Sample]
    instances: tuple[Instance, ...]  # none is empty
    source: Source | None = None  # None for a photograph
    rgb: Pixels | None = field(default=None, repr=False, compare=False)  # spares reading the tiles

    @classmethod
    def of(cls, sample: Sample, rgb: Pixels | None = None) -> Mosaic:
        """Take one image as it is. Given its pixels, it needs no file."""
        placement = _placement(sample) if rgb is None else None
        source = placement.source.cut(placement.window) if placement else None
        frame = Window.whole(sample.size_hw)
        instances = tuple(replace(i, mask=mask) for i in sample.instances if (mask := i.mask.clipped(frame)))
        return cls(sample.name, {frame: sample}, instances, source, rgb)

    @cached_property
    def extent(self) -> Window:
        return hull(list(self.tiles))

    @property
    def is_cut(self) -> bool:
        return list(self.tiles) != [Window.whole(self.extent.size_hw)]

    @property
    def photograph(self) -> Path | None:
        """The camera's file, if there is one."""
        path = next(iter(self.tiles.values())).path
        return path if self.source is None and path.is_file() else None

    @property
    def has_pixels(self) -> bool:
        return self.rgb is not None or bool(self.source or self.photograph)

    @property
    def imaged_px(self) -> float:
        """Count the pixels, less a raster's no-data."""
        rasters = (as_raster(tile.path, tile.bands) if self.source else None for tile in self.tiles.values())
        return sum(
            math.prod(window.size_hw) * (raster.data_share if raster else 1)
            for window, raster in zip(self.tiles, rasters, strict=True)
        )

    def cut(self, first_id: int) -> dict[Window, Sample]:
        """Share the instances out among the tiles. Each piece has its object's id as an attribute."""
        if not self.is_cut:
            return {window: replace(tile, instances=self.instances) for window, tile in self.tiles.items()}
        windows = list(self.tiles)
        pieces: dict[Window, list[Instance]] = {window: [] for window in windows}
        for position, index in meeting(windows, [instance.mask.box_xyxy for instance in self.instances]):
            window, instance = windows[position], self.instances[index]
            if mask := instance.mask.clipped(window).shifted(-window.x0, -window.y0):
                attributes = (
                    *((n, v) for n, v in instance.attributes if n != OBJECT_ID),
                    (OBJECT_ID, first_id + index),
                )
                pieces[window].append(replace(instance, mask=mask, attributes=attributes))
        return {window: replace(tile, instances=tuple(pieces[window])) for window, tile in self.tiles.items()}

    def decoded(self) -> Mosaic:
        """Return a copy that holds a photograph's pixels, for several readings."""
        if self.rgb is not None or (path := self.photograph) is None:
            return self
        return replace(self, rgb=read_rgb(path))

    def read(self, window: Window, zoom: float = 1.0) -> Pixels:
        """Return any window, scaled by `zoom`. What no tile covers is black."""

        def on_canvas(part: Window) -> Window:
            return Window(*(round(edge * zoom) for edge in part.shifted(-window.x0, -window.y0)))

        canvas = np.zeros((*(max(1, side) for side in on_canvas(window).size_hw), 3), np.uint8)
        for part, pixels in self._parts(window):
            if min((place := on_canvas(part)).size_hw):
                method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
                canvas[place.slices] = cv2.resize(pixels, place.size_hw[::-1], interpolation=method)
        return canvas

    def write_raster(self, target: Path) -> None:
        """Write the tiles as one GeoTIFF with the pixel grid of the raster that they were cut from."""
        from maskloop_core.geo.raster import create_raster  # GDAL takes a while to load

        assert self.source
        size_hw = self.extent.y1, self.extent.x1
        with staged(target) as aside, create_raster(aside, size_hw, self.source) as file:
            for (x0, y0, x1, y1), pixels in self._parts(self.extent):
                file.write(pixels.transpose(2, 0, 1), window=((y0, y1), (x0, x1)))

    def _parts(self, window: Window) -> Iterator[tuple[Window, Pixels]]:
        for place, tile in self.tiles.items():
            if not (shared := place.intersection(window)):
                continue
            if self.rgb is not None:
                yield shared, self.rgb[shared.slices]
                continue
            for part in partition(shared, _CHUNK_PX):
                yield part, read_rgb(tile.path, part.shifted(-place.x0, -place.y0), bands=tile.bands)


def mosaics(samples: Iterable[Sample]) -> list[Mosaic]:
    """Return a mosaic for each image, but one for all the tiles of a raster, with its objects joined."""
    gathered: dict[Source | int, dict[Window, Sample]] = {}
    names = UniqueNames()
    for position, sample in enumerate(samples):
        names.claim(sample.name)
        if (placement := _placement(sample)) and not as_raster(sample.path, sample.bands):
            gathered.setdefault(placement.source, {})[placement.window] = sample
        else:
            gathered[position] = {Window.whole(sample.size_hw): sample}

    def whole(source: Source | int, tiles: dict[Window, Sample]) -> Mosaic:
        if isinstance(source, int):
            return Mosaic.of(next(iter(tiles.values())))
        return Mosaic(names.claim(source.name), tiles, tuple(join_across_seams(tiles)), source)

    return [whole(source, tiles) for source, tiles in gathered.items()]


def _placement(sample: Sample) -> Placement | None:
    return read_placement(sample.path, sample.bands) if sample.path.is_file() else None
