"""Turning TIFFs, HEIC photos and 16-bit PNGs, which browsers cannot show, into JPEGs that they can."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import shapely
from PIL import Image

from maskloop_core.dataset import Sample
from maskloop_core.errors import UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.placement import Placement, read_placement
from maskloop_core.geometry.mask import Window
from maskloop_core.images import as_raster, browsers_show, content_digest, read_rgb, read_size_hw
from maskloop_core.labelled_area import with_area
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling.grid import partition

TILE_PX = 1024  # what SAM2 sees without scaling down, and few enough plants for a quick editor
_LARGEST_PHOTO_PX = 8192


def viewable_images(path: Path, folder: Path, progress: Progress = silent, bands: Bands = ()) -> list[Path]:
    """Return the image itself if a browser can show it, or else the JPEGs made of it in `folder`."""
    if browsers_show(path):
        return [path]
    sample = Sample(path.name, path, read_size_hw(path), bands=bands)
    return [tile.path for tile in viewable_samples(sample, folder, progress)]


def viewable_samples(sample: Sample, folder: Path, progress: Progress = silent) -> list[Sample]:
    """Do the same for a labelled image, and share its instances out among the tiles.

    Tiles meet edge to edge, so that no plant is labelled twice. Those that `folder` has are not made again.
    """
    if browsers_show(sample.path):
        return [sample]
    digest = content_digest(sample.path, sample.bands)
    placement = read_placement(sample.path, sample.bands)
    stem = PurePosixPath(sample.name).with_suffix("")
    if placement is None or (placement.source.crs_wkt is None and max(sample.size_hw) <= _LARGEST_PHOTO_PX):
        name = f"{stem}_{sample.path.suffix[1:].lower().replace('tiff', 'tif') or 'tif'}.jpg"
        target = folder / digest / PurePosixPath(name).name
        _write_jpeg(sample, None, target)
        return [replace(sample, name=name, path=target)]

    raster = as_raster(sample.path, sample.bands)
    source = placement.source.model_copy(update={"key": digest})
    boxes = shapely.STRtree([shapely.box(*instance.mask.box_xyxy) for instance in sample.instances])
    windows = partition(Window.whole(sample.size_hw), TILE_PX)
    tiles = []
    for done, window in enumerate(windows):
        progress(f"Cutting {sample.path.name} into tiles", done, len(windows))
        near = (sample.instances[index] for index in np.sort(boxes.query(shapely.box(*window))))
        instances = tuple(
            replace(instance, mask=part.shifted(-window.x0, -window.y0))
            for instance in near
            if (part := instance.mask.clipped(window))
        )
        if instances or (raster and raster.has_data(window)):
            name = f"{stem}_y{window.y0:06}_x{window.x0:06}.jpg"
            target = folder / digest / PurePosixPath(name).name
            _write_jpeg(sample, Placement(source=source, window=window), target)
            tile = replace(sample, name=name, path=target, size_hw=window.size_hw, instances=instances)
            area = sample.labelled_area
            tiles.append(
                with_area(tile, area.clipped(window).shifted(-window.x0, -window.y0)) if area else tile
            )
    if not tiles:
        raise UnreadableImageError(f"{sample.path.name} holds nothing but no-data; export it again.")
    return tiles


def _write_jpeg(sample: Sample, placement: Placement | None, target: Path) -> None:
    if target.exists():
        return
    image = Image.fromarray(
        read_rgb(sample.path, placement.window if placement else None, bands=sample.bands)
    )
    with staged(target) as aside:
        image.save(aside, quality=95, subsampling=0, comment=placement.to_comment() if placement else None)
