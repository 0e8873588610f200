"""Small GeoTIFFs and scenes for tests."""

import csv
import warnings

import cv2
import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio.transform import Affine
from rasterio.warp import transform_geom

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask

UTM = {"crs": "EPSG:32632", "transform": Affine(0.02, 0, 500_000, 0, -0.02, 5_600_000)}


def write_raster(path, pixels, **profile):
    """Write (H, W, bands) pixels."""
    height, width, count = pixels.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **profile) as file,
    ):
        file.write(pixels.transpose(2, 0, 1))
    return path


def write_layer(path, shapes, crs=UTM["crs"], layer=None, **columns):
    """Take shapes in the pixels of a raster in `UTM`."""
    placed = [shapely.affinity.affine_transform(shape, UTM["transform"].to_shapely()) for shape in shapes]
    moved = [shapely.geometry.shape(transform_geom(UTM["crs"], crs, shape)) for shape in placed]
    values = [np.array(column, object if isinstance(column[0], str) else None) for column in columns.values()]
    kind = moved[0].geom_type if path.suffix == ".shp" else "Unknown"
    pyogrio.raw.write(
        path, shapely.to_wkb(moved), values, list(columns), layer=layer, geometry_type=kind, crs=crs
    )
    return path


def disc(x, y, radius, label="plant", score=None):
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    mask = Mask.from_array(rows**2 + columns**2 <= radius**2, (x - radius, y - radius))
    return Instance(label, mask, score=score)


def paint(size_hw, instances, seed=0):
    """Return green objects on mottled soil."""
    mottle = np.random.default_rng(seed).integers(0, 30, (size_hw[0] // 6, size_hw[1] // 6, 1), np.uint8)
    rgb = cv2.resize(mottle + np.array([110, 80, 55], np.uint8), size_hw[::-1])
    for instance in instances:
        rgb[instance.mask.box_xyxy.slices][instance.mask.crop()] = (50, 170, 60)
    return rgb


def read_table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
