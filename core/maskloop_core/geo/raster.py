"""Reading a TIFF of any size, depth and number of bands, or a 16-bit PNG, by window, as 8-bit RGB."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, DatasetWriter

from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.placement import Source
from maskloop_core.geometry.mask import Window
from maskloop_core.images import is_tiff

MAX_RASTER_PIXELS = 50_000_000_000
_SURVEY_PX = 2048  # the longer side of the sample that sets the stretch and finds the no-data
_STRIP_PIXELS = 16_000_000  # a reduced read takes this much of the file at a time
_STRETCH_PERCENTILES = (0.1, 99.9)
_GDAL_CACHE_BYTES = 256 << 20  # its default is a twentieth of the machine's memory


def open_raster(path: Path, bands: Bands = ()) -> Raster:
    """Return the one reader of this version of the file, which remembers its stretch."""
    try:
        status = path.stat()
    except OSError as error:
        raise UnreadableImageError(f"{path.name} cannot be read ({error.strerror}).") from error
    return _remembered(path.absolute(), bands, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=8)
def _remembered(path: Path, bands: Bands, *version: int) -> Raster:
    return Raster(path, bands)


def create_raster(path: Path, size_hw: tuple[int, int], source: Source) -> DatasetWriter:
    """Open an RGB GeoTIFF for writing by window. What is never written takes no space, and is no-data."""
    place = {"crs": source.crs_wkt, "transform": rasterio.Affine(*source.transform)}
    layout = {"tiled": True, "sparse_ok": True, "bigtiff": "if_safer", "compress": "zstd", "zstd_level": 1}
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(
            path, "w", "GTiff", *size_hw[::-1], 3, dtype="uint8", nodata=0, **place, **layout
        )


class Raster:
    """It holds no file open, so threads and forked processes can share it."""

    def __init__(self, path: Path, bands: Bands) -> None:
        self.path = path
        with self._opened() as file:
            self.size_hw: tuple[int, int] = file.shape
            self.transform, self.crs, self.count = file.transform, file.crs, file.count
            self.bands = bands or _natural_bands(file)
            self._is_8_bit = file.dtypes[0] == "uint8"
            # A photograph that happens to be a TIFF, to be read like any other photograph.
            self.is_photo = (
                self._is_8_bit and file.count in (1, 3, 4) and not (bands or file.crs) and file.nodata is None
            )
            self._palette = _palette(file)
            if max(self.bands) > file.count:
                raise MaskloopError(
                    f"{path.name} has no band {max(self.bands)}; choose --bands from 1 to {file.count}."
                )
        if math.prod(self.size_hw) > MAX_RASTER_PIXELS:
            raise UnreadableImageError(f"{path.name} has more than {MAX_RASTER_PIXELS:,} pixels; cut it up.")

    def read(self, window: Window) -> NDArray[np.uint8]:
        """Return (H, W, 3) pixels, black where there is no data."""
        with self._opened() as file:
            return self._shown(*self._values(file, window, window.size_hw))

    def read_reduced(self, step: int) -> NDArray[np.uint8]:
        """Return every `step`th pixel of every `step`th row."""
        return self._shown(*(self._survey if step == self._survey_step else self._sample(step)))

    def has_data(self, window: Window) -> bool:
        step = self._survey_step
        # One sample more on each side catches an edge of the data that falls between samples.
        rows = slice(max(window.y0 // step - 1, 0), window.y1 // step + 2)
        columns = slice(max(window.x0 // step - 1, 0), window.x1 // step + 2)
        if not self._content[rows, columns].any():
            return False
        inner = Window(window.x0 // step + 1, window.y0 // step + 1, window.x1 // step, window.y1 // step)
        if self._content[inner.slices].any():
            return True
        with self._opened() as file:
            return bool(self._without_margins(*self._values(file, window, window.size_hw)).any())

    @property
    def data_share(self) -> float:
        """The share of the pixels that hold data, estimated from a sample."""
        return float(self._content.mean())

    @property
    def _survey_step(self) -> int:
        return math.ceil(max(self.size_hw) / _SURVEY_PX)

    @cached_property
    def _survey(self) -> tuple[np.ndarray, NDArray[np.bool_]]:
        return self._sample(self._survey_step)

    @cached_property
    def _content(self) -> NDArray[np.bool_]:
        return self._without_margins(*self._survey)

    @cached_property
    def _stretch(self) -> tuple[float, float]:
        """The values shown as black and as white: one pair for all bands, which keeps the colours true."""
        values = self._survey[0][:, self._content]
        low, high = np.percentile(values, _STRETCH_PERCENTILES) if values.size else (0, 1)
        if low == high:  # all but a few pixels are alike
            low, high = min(values.min(), 0), values.max()
        return float(low), float(high) if high > low else float(low) + 1

    def _without_margins(self, values: np.ndarray, valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Many mosaics declare no no-data, and fill their margins with black, or else with white."""
        corners = self._survey[0][:, [0, 0, -1, -1], [0, -1, 0, -1]]
        is_white = self._is_8_bit and (corners == 255).all(axis=0).sum() > 2
        return valid & (values != (255 if is_white else 0)).any(axis=0)

    def _sample(self, step: int) -> tuple[np.ndarray, NDArray[np.bool_]]:
        height, width = self.size_hw
        rows = step * max(1, _STRIP_PIXELS // (width * step))
        strips = [Window(0, y0, width, min(y0 + rows, height)) for y0 in range(0, height, rows)]
        with self._opened() as file:
            values, valid = zip(
                *(
                    self._values(file, strip, (math.ceil(strip.size_hw[0] / step), math.ceil(width / step)))
                    for strip in strips
                ),
                strict=True,
            )
        return np.concatenate(values, axis=1), np.concatenate(valid)

    def _values(
        self, file: DatasetReader, window: Window, out_hw: tuple[int, int]
    ) -> tuple[np.ndarray, NDArray[np.bool_]]:
        """Return the chosen bands as (bands, H, W), and where they hold data as (H, W)."""
        part = {"window": ((window.y0, window.y1), (window.x0, window.x1)), "out_shape": out_hw}
        values = file.read(self.bands, **part)
        valid = np.isfinite(values).all(axis=0)
        if file.nodata is not None:  # in all bands: deep shade has no blue, yet it is data
            valid &= (values != values.dtype.type(file.nodata)).any(axis=0)
        if ColorInterp.alpha in file.colorinterp:
            valid &= file.read(file.colorinterp.index(ColorInterp.alpha) + 1, **part) > 0
        elif MaskFlags.per_dataset in file.mask_flag_enums[0]:
            valid &= file.read_masks(1, **part) > 0
        return values, valid

    def _shown(self, values: np.ndarray, valid: NDArray[np.bool_]) -> NDArray[np.uint8]:
        if self._palette is not None:
            values = self._palette[values[0]].transpose(2, 0, 1)
        elif not self._is_8_bit:
            low, high = self._stretch
            values = np.where(valid, values.astype(np.float32), low).clip(low, high)
            values = np.rint((values - low) * (255 / (high - low)))
        rgb = np.empty((*valid.shape, 3), np.uint8)
        rgb[:] = (values * valid).transpose(1, 2, 0)
        return rgb

    @contextmanager
    def _opened(self) -> Iterator[DatasetReader]:
        try:
            with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
                with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
                    # Left to guess, GDAL would also accept formats that point to other files and to URLs.
                    file = rasterio.open(self.path, driver="GTiff" if is_tiff(self.path) else "PNG")
                with file:
                    yield file
        except RasterioError as error:
            raise UnreadableImageError(
                f"{self.path.name} cannot be read as a raster ({error.__cause__ or error})."
            ) from error


def _natural_bands(file: DatasetReader) -> Bands:
    """Find red, green and blue by name, or else take the first three bands."""
    for names in (file.descriptions, [colour.name for colour in file.colorinterp]):
        numbers = {(name or "").lower(): number for number, name in enumerate(names, 1)}
        if numbers.keys() >= {"red", "green", "blue"}:
            return numbers["red"], numbers["green"], numbers["blue"]
    return (1, 2, 3) if file.count >= 3 else (1,)


def _palette(file: DatasetReader) -> NDArray[np.uint8] | None:
    if file.colorinterp[0] != ColorInterp.palette:
        return None
    return np.array([colour[:3] for colour in file.colormap(1).values()], np.uint8)
