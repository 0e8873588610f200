"""Reading the vector layers of a GeoPackage, a shapefile or a GeoJSON file."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from maskloop_core.errors import MaskloopError
from maskloop_core.geo.earth import WGS84

MAX_FEATURES = 2_000_000  # in one file
MAX_GEOJSON_BYTES = 1_000_000_000
# Left to guess, GDAL would also accept formats that point to other files and to URLs.
_GDAL_SIGNATURES = (b"SQLite format 3\0", b"\0\0\x27\x0a")  # GeoPackage, shapefile


@dataclass(frozen=True, slots=True)
class VectorLayer:
    name: str
    shapes: np.ndarray  # shapely's, or None where a feature has none
    fields: list[dict[str, Any]]  # of each feature
    crs_wkt: str | None


def read_layers(path: Path) -> list[VectorLayer]:
    with path.open("rb") as file:
        is_binary = file.read(16).startswith(_GDAL_SIGNATURES)
    return list(_read_with_gdal(path)) if is_binary else [_read_geojson(path)]


def _read_with_gdal(path: Path) -> Iterator[VectorLayer]:
    import pyogrio  # a second copy of GDAL, which takes a while to load
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        for name in (name for name, kind in pyogrio.list_layers(path.absolute()) if kind):
            _check_count(path, pyogrio.read_info(path.absolute(), layer=name)["features"])
            meta, _, geometry, columns = pyogrio.raw.read(path.absolute(), layer=name, force_2d=True)
            values = {
                field: list(map(_restored, column.tolist()))
                for field, column in zip(meta["fields"], columns, strict=True)
            }
            fields = [
                {field: column[row] for field, column in values.items()} for row in range(len(geometry))
            ]
            crs_wkt = CRS.from_user_input(meta["crs"]).to_wkt() if meta["crs"] else None
            yield VectorLayer(name, shapely.from_wkb(geometry, on_invalid="fix"), fields, crs_wkt)
    except (DataLayerError, DataSourceError, UnicodeError) as error:
        parts = "; keep its .shx, .dbf and .prj beside it" if path.suffix.lower() == ".shp" else ""
        raise MaskloopError(f"{path.name} cannot be read ({str(error).split('. ')[0]}){parts}.") from error


def _read_geojson(path: Path) -> VectorLayer:
    if path.stat().st_size > MAX_GEOJSON_BYTES:
        raise MaskloopError(
            f"{path.name} has more than {MAX_GEOJSON_BYTES:,} bytes; save it as a GeoPackage."
        )
    try:
        document = json.loads(path.read_bytes())
        features = [document] if document["type"] == "Feature" else document["features"]
        _check_count(path, len(features))
        geometries = [
            feature["geometry"] and shapely.geometry.shape(feature["geometry"]) for feature in features
        ]
        fields = [dict(feature.get("properties") or {}) for feature in features]
        system = str((document.get("crs") or {}).get("properties", {}).get("name", "CRS84"))
        code = re.search(r"EPSG\D.*?(\d+)$", system)
        crs_wkt = CRS.from_epsg(int(code[1])).to_wkt() if code else WGS84 if "CRS84" in system else None
    except UnicodeDecodeError:
        raise MaskloopError(f"{path.name} is not UTF-8 text; save it as UTF-8.") from None
    except (
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        shapely.errors.ShapelyError,
    ) as error:
        raise MaskloopError(
            f"{path.name} is not a GeoPackage, a shapefile or valid GeoJSON ({error!r:.100})."
        ) from error
    shapes = shapely.force_2d(np.array(geometries, object))
    # Many programs write projected coordinates without saying so, against the standard.
    if crs_wkt == WGS84 and len(shapes) and np.abs(shapely.total_bounds(shapes)[1::2]).max() > 90:
        crs_wkt = None
    return VectorLayer(str(document.get("name") or path.stem), shapes, fields, crs_wkt)


def _restored(value: Any) -> Any:
    """One missing number makes GDAL's reader give the whole field as floats."""
    if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
        return None if math.isnan(value) else int(value)
    return value


def _check_count(path: Path, count: int) -> None:
    if count > MAX_FEATURES:
        raise MaskloopError(f"{path.name} has more than {MAX_FEATURES:,} features; save it in parts.")
