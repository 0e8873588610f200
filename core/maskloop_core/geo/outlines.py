"""A dataset's instances as polygons in the rasters that they came from, whole again across tiles."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio import features
from rasterio.transform import Affine

from maskloop_core.dataset import Dataset, Instance
from maskloop_core.geo.earth import pixel_areas_m2
from maskloop_core.geo.placement import Source, read_placement
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.tiling.merge import join_across_seams


@dataclass(frozen=True, slots=True)
class Outlines:
    """What was found on one georeferenced raster. Geometry is in its pixels."""

    source: Source
    crs_wkt: str
    seen: shapely.Geometry  # the part that the dataset covers
    instances: list[Instance]
    shapes: np.ndarray  # a MultiPolygon for each instance

    def areas_m2(self, shapes: np.ndarray) -> np.ndarray:
        """Measure shapes, none of them empty, on the ground."""
        centres_xy = shapely.get_coordinates(shapely.centroid(shapes))
        return shapely.area(shapes) * pixel_areas_m2(self.source, centres_xy)


def trace_outlines(dataset: Dataset) -> list[Outlines]:
    """Return an entry for each georeferenced raster that the dataset holds, whole or in tiles."""
    rasters: dict[Source, dict[Window, tuple[Instance, ...]]] = defaultdict(dict)
    for sample in dataset.samples:
        if placement := read_placement(sample.path):
            rasters[placement.source][placement.window] = sample.instances
    return [_trace(source, source.crs_wkt, tiles) for source, tiles in rasters.items() if source.crs_wkt]


def _trace(source: Source, crs_wkt: str, tiles: dict[Window, tuple[Instance, ...]]) -> Outlines:
    instances = join_across_seams(tiles)
    shapes = np.array([_shape(instance.mask) for instance in instances], object)
    seen = shapely.union_all([shapely.box(*window) for window in tiles])
    return Outlines(source, crs_wkt, seen, instances, shapes)


def _shape(mask: Mask) -> shapely.MultiPolygon:
    """Follow the pixels' edges, so that the polygon has the mask's own area."""
    pixels = mask.crop()
    origin = Affine.translation(*mask.box_xyxy[:2])
    pieces = features.shapes(pixels.view(np.uint8), mask=pixels, transform=origin)
    return shapely.MultiPolygon([shapely.geometry.shape(piece) for piece, _ in pieces])
