"""Where an image lies: in the raster that it was cut from, and on the earth.

A tile carries this in its JPEG comment, so it survives any renaming, upload and download.
"""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from maskloop_core.errors import MaskloopError
from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window
from maskloop_core.images import as_raster, open_photo

_COMMENT_PREFIX = b"maskloop-tile "


class Source(BaseModel, frozen=True, allow_inf_nan=False):
    """A whole raster."""

    name: str
    key: str  # tells rasters of one name apart
    bands: Bands  # the user's choice, if any
    crs_wkt: str | None  # None if it is not georeferenced
    transform: tuple[float, float, float, float, float, float]  # pixels to the CRS, in `affine`'s order

    def cut(self, window: Window) -> Source:
        """Describe a window as a raster of its own."""
        a, b, c, d, e, f = self.transform
        x, y = window[:2]
        return self.model_copy(update={"transform": (a, b, c + a * x + b * y, d, e, f + d * x + e * y)})


class Placement(BaseModel, frozen=True):
    version: Literal[1] = 1
    source: Source
    window: Window

    def to_comment(self) -> bytes:
        return _COMMENT_PREFIX + self.model_dump_json().encode()


def read_placement(path: Path, bands: Bands = ()) -> Placement | None:
    """Return the placement of a raster or of a tile of one, and None for a photograph."""
    if raster := as_raster(path, bands):
        on_earth = raster.crs and (raster.crs.is_projected or raster.crs.is_geographic)
        source = Source(
            name=path.name,
            key=str(raster.path),
            bands=bands,
            crs_wkt=raster.crs.to_wkt() if on_earth and not raster.transform.is_identity else None,
            transform=tuple(raster.transform)[:6],
        )
        return Placement(source=source, window=Window.whole(raster.size_hw))
    with open_photo(path) as image:
        comment, size_hw = image.info.get("comment"), (image.height, image.width)
    if not (isinstance(comment, bytes) and comment.startswith(_COMMENT_PREFIX)):
        return None
    try:
        placement = Placement.model_validate_json(comment.removeprefix(_COMMENT_PREFIX))
    except ValidationError:
        raise MaskloopError(
            f"{path.name} has a damaged georeference; cut it from its raster again."
        ) from None
    # Image editors keep the comment when they crop or scale, which makes it untrue.
    return placement if placement.window.size_hw == size_hw else None


def ground_resolution_m(path: Path) -> float | None:
    """Return the side of a square with the ground area of the image's middle pixel, if that is known."""
    placement = read_placement(path)
    if placement is None or placement.source.crs_wkt is None:
        return None
    from maskloop_core.geo.earth import pixel_areas_m2  # GDAL takes a while to load

    return float(pixel_areas_m2(placement.source, [placement.window.centre_xy])[0] ** 0.5)
