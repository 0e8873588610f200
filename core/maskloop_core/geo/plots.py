"""Totals for each plot of a field trial."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from maskloop_core.errors import MaskloopError
from maskloop_core.geo.earth import crs_to_pixels
from maskloop_core.geo.layers import read_layers
from maskloop_core.geo.outlines import Outlines
from maskloop_core.geo.placement import Source

_NAME_FIELDS = ("plot", "plot_id", "plotid", "plot_name", "name", "id")
_POLYGONS = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


@dataclass(frozen=True, slots=True)
class Plots:
    names: list[str]
    shapes: np.ndarray
    crs_wkt: str

    def rings(self, source: Source) -> list[tuple[str, np.ndarray]]:
        """Return each plot's name and border, as (N, 2) in a raster's pixels."""
        shapes = crs_to_pixels(self.shapes, self.crs_wkt, source)
        return [
            (name, shapely.get_coordinates(part.exterior))
            for name, shape in zip(self.names, shapes, strict=True)
            for part in shapely.get_parts(shape)
        ]


class PlotTotal(NamedTuple):
    raster: str
    plot: str
    label: str
    instances: int  # a plant on a border counts where its middle is
    area_m2: float  # inside the plot, overlaps counted once
    plot_area_m2: float
    cover: float
    seen: float  # the share of the plot that lies in the images


def read_plots(path: Path) -> Plots:
    """Read the polygons of a GeoJSON file, a GeoPackage or a shapefile."""
    if len(layers := read_layers(path)) > 1:
        listed = ", ".join(layer.name for layer in layers)
        raise MaskloopError(f"{path.name} has the layers {listed}; save the plots on their own.")
    if not layers or not len(shapes := layers[0].shapes):
        raise MaskloopError(f"{path.name} holds no plots; give a file with a polygon for each.")
    fields = {field.lower(): field for plot in layers[0].fields for field in plot}
    field = next((fields[name] for name in _NAME_FIELDS if name in fields), "")
    given = (plot.get(field) for plot in layers[0].fields)
    names = [str(number if name in (None, "") else name) for number, name in enumerate(given, 1)]
    for name, shape in zip(names, shapes, strict=True):
        is_polygon = shapely.get_type_id(shape) in _POLYGONS and np.isfinite(shape.length)
        if not (is_polygon and shapely.make_valid(shape).area):
            raise MaskloopError(
                f"Plot {name!r} in {path.name} is not a polygon; draw its outline or remove it."
            )
    if layers[0].crs_wkt is None:
        cause = "its .prj is missing" if path.suffix.lower() == ".shp" else "it is not in degrees"
        raise MaskloopError(
            f"{path.name} has no coordinate system ({cause}); assign one, in QGIS for instance."
        )
    return Plots(names, shapes, layers[0].crs_wkt)


def total_plots(outlines: Outlines, plots: Plots, classes: Sequence[str]) -> Iterator[PlotTotal]:
    """Yield a total for each class in each plot that the raster shows."""
    borders = shapely.make_valid(crs_to_pixels(plots.shapes, plots.crs_wkt, outlines.source))
    labels = np.array([instance.label for instance in outlines.mosaic.instances], object)
    # The nudge keeps a middle off the border between two plots, where both would count it or neither.
    middles = shapely.transform(shapely.centroid(outlines.shapes), lambda xy: xy + np.array([0.01, 0.013]))
    nearby = shapely.STRtree(outlines.shapes)
    for name, border, plot_m2 in zip(plots.names, borders, outlines.areas_m2(borders), strict=True):
        if not (seen := border.intersection(outlines.seen).area / border.area):
            continue
        near = nearby.query(border)
        for label in classes:
            found = near[labels[near] == label]
            count = int(shapely.contains(border, middles[found]).sum())
            cover = shapely.union_all(shapely.intersection(outlines.shapes[found], border)).area / border.area
            yield PlotTotal(outlines.mosaic.name, name, label, count, cover * plot_m2, plot_m2, cover, seen)
