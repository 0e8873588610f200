"""An image's instances as polygons."""

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import features
from rasterio.transform import Affine

from maskloop_core.geo.earth import pixel_areas_m2
from maskloop_core.geo.mosaic import Mosaic
from maskloop_core.geo.placement import Source
from maskloop_core.geometry.mask import Mask


@dataclass(frozen=True, slots=True)
class Outlines:
    """What was found on one georeferenced raster. Geometry is in its pixels."""

    mosaic: Mosaic
    source: Source
    crs_wkt: str
    seen: shapely.Geometry  # the part that the dataset covers
    shapes: np.ndarray  # a MultiPolygon for each instance

    def areas_m2(self, shapes: np.ndarray) -> np.ndarray:
        """Measure shapes, none of them empty, on the ground."""
        centres_xy = shapely.get_coordinates(shapely.centroid(shapes))
        return shapely.area(shapes) * pixel_areas_m2(self.source, centres_xy)


def trace_outlines(mosaic: Mosaic, source: Source) -> Outlines:
    assert source.crs_wkt
    shapes = np.array([_shape(instance.mask) for instance in mosaic.instances], object)
    seen = shapely.union_all([shapely.box(*window) for window in mosaic.tiles])
    return Outlines(mosaic, source, source.crs_wkt, seen, shapes)


def _shape(mask: Mask) -> shapely.MultiPolygon:
    """Follow the pixels' edges, so that the polygon has the mask's own area."""
    pixels = mask.crop()
    origin = Affine.translation(*mask.box_xyxy[:2])
    pieces = features.shapes(pixels.view(np.uint8), mask=pixels, transform=origin)
    return shapely.MultiPolygon([shapely.geometry.shape(piece) for piece, _ in pieces])
