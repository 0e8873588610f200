"""Between a raster's pixels and places and areas on the earth."""

import numpy as np
import shapely
from numpy.typing import ArrayLike
from rasterio import warp
from rasterio._err import CPLE_BaseError  # what `warp` raises; it has no public name
from rasterio.crs import CRS
from rasterio.errors import CRSError

from maskloop_core.errors import MaskloopError
from maskloop_core.geo.placement import Source

WGS84 = CRS.from_epsg(4326).to_wkt()
_GEOCENTRIC = CRS.from_epsg(4978).to_wkt()


def pixels_to_crs(shapes: ArrayLike, source: Source, crs_wkt: str) -> np.ndarray:
    return shapely.transform(
        shapes, lambda xy: _reproject(_apply(source, xy), source.crs_wkt, crs_wkt)[:, :2]
    )


def crs_to_pixels(shapes: ArrayLike, crs_wkt: str, source: Source) -> np.ndarray:
    matrix = np.reshape(source.transform, (2, 3))
    inverse = np.linalg.inv(matrix[:, :2])
    return shapely.transform(
        shapes, lambda xy: (_reproject(xy, crs_wkt, source.crs_wkt)[:, :2] - matrix[:, 2]) @ inverse.T
    )


def pixel_axes_m(source: Source, points_xy: ArrayLike) -> np.ndarray:
    """Return (N, 2, 2) matrices whose columns are a pixel's two sides in metres, at each of N points.

    Measuring on the ellipsoid makes it right in degrees, in feet, and in Web Mercator's stretched metres.
    """
    xy = np.reshape(points_xy, (-1, 2))
    corner, right, below = (
        _reproject(_apply(source, xy + step), source.crs_wkt, _GEOCENTRIC) for step in np.eye(3, 2, -1)
    )
    # R holds the two vectors in the plane that they span.
    return np.linalg.qr(np.stack([right - corner, below - corner], axis=2)).R


def pixel_areas_m2(source: Source, points_xy: ArrayLike) -> np.ndarray:
    return np.abs(np.linalg.det(pixel_axes_m(source, points_xy)))


def _apply(source: Source, xy: np.ndarray) -> np.ndarray:
    matrix = np.reshape(source.transform, (2, 3))
    return xy @ matrix[:, :2].T + matrix[:, 2]


def _reproject(xy: np.ndarray, from_wkt: str | None, to_wkt: str | None) -> np.ndarray:
    """Take (N, 2) points at height zero, and return (N, 3)."""
    xyz = np.pad(xy, ((0, 0), (0, 1)))
    if from_wkt == to_wkt or not xy.size:
        return xyz
    try:
        return np.transpose(warp.transform(CRS.from_wkt(from_wkt), CRS.from_wkt(to_wkt), *xyz.T))
    except (CPLE_BaseError, CRSError) as error:
        raise MaskloopError(
            f"The coordinates {xy[0, 0]:g}, {xy[0, 1]:g} do not fit the coordinate system that their file "
            f"declares ({error}); assign the right one, in QGIS for instance."
        ) from error
