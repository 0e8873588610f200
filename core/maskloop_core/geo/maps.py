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
from maskloop_core.geo.mosaic import mosaics
from maskloop_core.geo.outlines import Outlines, trace_outlines
from maskloop_core.geo.plots import Plots, total_plots
from maskloop_core.notes import Notes
from maskloop_core.reports.measurements import Measured, columns_of, measure_mosaic
from maskloop_core.reports.tables import write_table
from maskloop_core.reports.units import Basis, Units

_PLOT_COLUMNS = ("raster", "plot", "class", "count", "area_m2", "plot_area_m2", "cover", "seen")
# Nine decimals of a degree are 0.1 mm; the default seven would be a whole pixel of a low flight.
_GEOJSON = {"RFC7946": "YES", "COORDINATE_PRECISION": "9"}


def write_maps(dataset: Dataset, folder: Path, plots: Plots | None = None) -> list[Path]:
    """Map what lies on georeferenced images, and return the files written: none if there are none."""
    measured, next_id = [], 1
    for mosaic in mosaics(dataset.samples):
        if mosaic.source and mosaic.source.crs_wkt:
            measured.append(measure_mosaic(mosaic, Units().scale(mosaic, Notes()), next_id))
        next_id += len(mosaic.instances)
    return write_layers(measured, dataset.classes, folder, plots)


def write_layers(
    measured: Sequence[Measured], classes: Sequence[str], folder: Path, plots: Plots | None
) -> list[Path]:
    """The GeoJSON is in WGS 84, as its standard demands; the GeoPackage is in the first raster's system.

    Drone frames get a file of their own, since they are placed roughly and overlap.
    """
    rasters: list[tuple[Measured, Outlines]] = []
    frames: list[tuple[Measured, Outlines]] = []
    for image in measured:
        if image.scale and image.scale.source:
            outlines = trace_outlines(image.mosaic, image.scale.source)
            (frames if image.scale.basis is Basis.ALTITUDE else rasters).append((image, outlines))
    written = []
    if rasters:
        written.append(_write_layer(folder / "instances.geojson", rasters, WGS84, _GEOJSON))
        written.append(_write_layer(folder / "instances.gpkg", rasters, rasters[0][1].crs_wkt, {}))
    if frames:
        written.append(_write_layer(folder / "approximate.geojson", frames, WGS84, _GEOJSON))
    if plots:
        totals = [total for _, outlines in rasters for total in total_plots(outlines, plots, classes)]
        if not totals:
            raise MaskloopError(
                "No plot lies on a georeferenced image, so there are no totals; check that the images are "
                "GeoTIFFs or tiles of them, and the plots' coordinate system."
            )
        write_table(folder / "plots.csv", _PLOT_COLUMNS, totals)
        written.append(folder / "plots.csv")
    return written


def _write_layer(
    target: Path, images: Sequence[tuple[Measured, Outlines]], crs_wkt: str, options: dict[str, str]
) -> Path:
    rows = [row for image, _ in images for row in image.rows]
    fields = {name: _column([row.get(name) for row in rows], kind) for name, kind in columns_of(rows).items()}
    fields["raster"] = np.array([lines.source.name for image, lines in images for _ in image.rows], object)
    shapes = np.concatenate([pixels_to_crs(lines.shapes, lines.source, crs_wkt) for _, lines in images])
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
    return target


def _column(values: list[object], kind: type) -> np.ndarray:
    """None is written as null, in a column of text or of floats."""
    if kind is str:
        return np.array([None if value is None else str(value) for value in values], object)
    return np.array(values, float if None in values else kind)
