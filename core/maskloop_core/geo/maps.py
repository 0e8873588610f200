"""Writing instances for a GIS."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyogrio
import shapely

from maskloop_core.dataset import Dataset
from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged
from maskloop_core.geo.earth import WGS84, pixels_to_crs
from maskloop_core.geo.outlines import Outlines, trace_outlines
from maskloop_core.geo.plots import Plots, total_plots
from maskloop_core.reports.tables import write_table

_PLOT_COLUMNS = ("raster", "plot", "class", "count", "area_m2", "plot_area_m2", "cover", "seen")


def write_maps(dataset: Dataset, folder: Path, plots: Plots | None = None) -> list[Path]:
    """Write what lies on georeferenced images, and return the files written: none if there are none.

    The GeoJSON is in WGS 84, as its standard demands; the GeoPackage is in the first raster's system.
    """
    rasters = trace_outlines(dataset)
    written = []
    if rasters:
        geojson, geopackage = written = [folder / "instances.geojson", folder / "instances.gpkg"]
        # Nine decimals of a degree are 0.1 mm; the default seven would be a whole pixel of a low flight.
        _write_layer(geojson, rasters, WGS84, {"RFC7946": "YES", "COORDINATE_PRECISION": "9"})
        _write_layer(geopackage, rasters, rasters[0].crs_wkt, {})
    if plots:
        totals = [total for raster in rasters for total in total_plots(raster, plots, dataset.classes)]
        if not totals:
            raise MaskloopError(
                "No plot lies on a georeferenced image, so there are no totals; check that the images are "
                "GeoTIFFs or tiles of them, and the plots' coordinate system."
            )
        write_table(folder / "plots.csv", _PLOT_COLUMNS, totals)
        written = [*written, folder / "plots.csv"]
    return written


def _write_layer(target: Path, rasters: Sequence[Outlines], crs_wkt: str, options: dict[str, str]) -> None:
    instances = [instance for raster in rasters for instance in raster.instances]
    fields = {
        "class": np.array([instance.label for instance in instances], object),
        "score": np.array([instance.score for instance in instances], float).round(4),  # None is written null
        "area_m2": np.concatenate([raster.areas_m2(raster.shapes) for raster in rasters]),
        "provenance": np.array([instance.provenance.value for instance in instances], object),
        "raster": np.array([raster.source.name for raster in rasters for _ in raster.instances], object),
    }
    shapes = np.concatenate([pixels_to_crs(raster.shapes, raster.source, crs_wkt) for raster in rasters])
    with staged(target) as aside:
        pyogrio.raw.write(
            aside,
            shapely.to_wkb(shapes),
            list(fields.values()),
            list(fields),
            layer="instances",
            geometry_type="MultiPolygon",
            crs=crs_wkt,
            layer_options=options,
        )
