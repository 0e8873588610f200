"""Vector layers over georeferenced images: objects as polygons, boxes or points, and the labelled areas."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import shapely

from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats.builder import DatasetBuilder
from maskloop_core.formats.gis_features import Feature, Role, read_features
from maskloop_core.formats.locating import ImageNotFoundError, StrayLayerError
from maskloop_core.geo.earth import crs_to_pixels, pixel_areas_m2, pixels_to_crs
from maskloop_core.geo.placement import Placement, read_placement
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.polygons import rings_to_mask
from maskloop_core.images import find_images
from maskloop_core.labelled_area import MAX_AREA_PIXELS, area_around, with_area

_EDITED_SHARE = 0.005  # an outline whose area has moved further from its `area_m2` has been redrawn


@dataclass(frozen=True)
class _Footprint:
    image: Path
    placement: Placement
    crs_wkt: str


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    features = read_features(builder, files)
    footprints = _find_images(builder, files[0])
    names = {footprint.placement.source.name for footprint in footprints}
    layers: dict[str | None, list[Feature]] = {}
    for feature in features:
        layers.setdefault(feature.crs_wkt, []).append(feature)

    used, placed = [], set[int]()
    for footprint in builder.each(footprints):
        found = [
            (feature, shape)
            for crs_wkt, members in layers.items()
            for feature, shape in _on_image(members, crs_wkt or footprint.crs_wkt, footprint)
            if feature.raster not in names or feature.raster == footprint.placement.source.name
        ]
        if found:
            used.append((footprint, {id(feature) for feature, _ in found if feature.role is Role.OBJECT}))
            placed.update(id(feature) for feature, _ in found)
            with builder.one_image(footprint.image.name):
                builder.add(_sample(builder, footprint, found))
    if not used:
        raise StrayLayerError(
            f"Nothing in {files[0].name} lies on {footprints[0].image.name}"
            f"{' or the other images' if footprints[1:] else ''}; check the layer's coordinate system, "
            "or give its raster as --images."
        )
    _refuse_twins(used)
    for feature in features:
        if id(feature) not in placed:
            builder.notes.left_out("feature outside the images", feature.title)
    if None in layers:
        builder.notes.add("Has no coordinate system, and fits the raster's", files[0].name)
    return builder.dataset()


def _find_images(builder: DatasetBuilder, layer_file: Path) -> list[_Footprint]:
    """Look where the user says, or else beside the layer, below it, and in the folder above."""

    def searches() -> Iterator[list[Path]]:
        if builder.images:
            yield find_images(builder.images) if builder.images.is_dir() else [builder.images]
            return
        folder = layer_file.absolute().parent
        if builder.path.is_dir():
            yield find_images(builder.path.absolute())
        for home, pattern in ((folder, "*"), (folder, "*/*"), (folder.parent, "*")):
            yield sorted(
                path for path in home.glob(pattern) if re.fullmatch(r"[^.].*\.tiff?", path.name.lower())
            )
        yield find_images(folder / "images") if (folder / "images").is_dir() else []

    for images in searches():
        if footprints := [footprint for image in images if (footprint := _footprint(builder, image))]:
            return footprints
    raise StrayLayerError(
        f"No georeferenced image was found for {layer_file.name}; give its GeoTIFF as --images."
    )


def _footprint(builder: DatasetBuilder, image: Path) -> _Footprint | None:
    try:
        placement = read_placement(image)
    except UnreadableImageError as error:
        builder.notes.left_out("unreadable image", error)
        return None
    return (
        _Footprint(image, placement, placement.source.crs_wkt)
        if placement and placement.source.crs_wkt
        else None
    )


def _on_image(
    features: list[Feature], crs_wkt: str, footprint: _Footprint
) -> Iterator[tuple[Feature, shapely.Geometry]]:
    """Yield the features that touch the image, with their shapes in its pixels."""
    source, window = footprint.placement.source, footprint.placement.window
    shapes = np.array([feature.shape for feature in features], object)
    frame = shapely.box(*window)
    near = np.flatnonzero(shapely.intersects(shapes, _border(footprint, crs_wkt).envelope))
    for index, shape in zip(near, crs_to_pixels(shapes[near], crs_wkt, source), strict=True):
        if shape.intersects(frame) and (shape.geom_type == "Point" or not shape.touches(frame)):
            yield features[index], shapely.transform(shape, lambda xy: xy - window[:2])


def _border(footprint: _Footprint, crs_wkt: str) -> shapely.Geometry:
    window = footprint.placement.window
    frame = shapely.box(*window).segmentize(max(window.size_hw) / 8)
    return pixels_to_crs([frame], footprint.placement.source, crs_wkt)[0]


def _refuse_twins(used: list[tuple[_Footprint, set[int]]]) -> None:
    """A height model, or another date's flight, lies under the same shapes but is not what they outline."""
    for (first, first_features), (second, second_features) in combinations(used, 2):
        if first_features & second_features:
            a, b = _border(first, first.crs_wkt), _border(second, first.crs_wkt)
            if a.intersection(b).area > min(a.area, b.area) / 2:
                raise ImageNotFoundError(
                    f"The layer lies on both {first.image.name} and {second.image.name}; "
                    "give the one that it was drawn on as --images."
                )


def _sample(
    builder: DatasetBuilder, footprint: _Footprint, found: list[tuple[Feature, shapely.Geometry]]
) -> Sample:
    name, size_hw = footprint.image.name, footprint.placement.window.size_hw
    by_role = {role: [(feature, shape) for feature, shape in found if feature.role is role] for role in Role}
    instances = [_instance(feature, shape, footprint) for feature, shape in by_role[Role.OBJECT]]
    sample = Sample(name, footprint.image, size_hw, tuple(instances))
    if by_role[Role.AREA]:
        drawn = shapely.union_all([shape for _, shape in by_role[Role.AREA]])
        is_whole = drawn.buffer(1).contains(shapely.box(*Window.whole(size_hw)))
        if is_whole and not by_role[Role.UNKNOWN]:
            return replace(sample, instances=tuple(map(_approved, instances)))
        area: Mask | None = _mask(drawn, size_hw)
        inside = shapely.intersects(drawn, [shape for _, shape in by_role[Role.OBJECT]])
        checked = (_approved(i) if is_inside else i for i, is_inside in zip(instances, inside, strict=True))
        sample = replace(sample, instances=tuple(checked))
    else:
        builder.notes.add(
            "Has no layer `labelled_area`, so only the ground right around its objects counts as labelled",
            name,
        )
        area = area_around([i.mask for i in instances if i.mask and not i.point_only], size_hw)
    if area and by_role[Role.UNKNOWN]:
        area -= _mask(shapely.union_all([shape.buffer(1) for _, shape in by_role[Role.UNKNOWN]]), size_hw)
    return with_area(sample, area)


def _instance(feature: Feature, shape: shapely.Geometry, footprint: _Footprint) -> Instance:
    size_hw, instance = footprint.placement.window.size_hw, feature.instance
    if shape.geom_type == "Point":
        x, y = math.floor(shape.x), math.floor(shape.y)
        return replace(instance, mask=Mask.filled(Window(x, y, x + 1, y + 1)).clipped(Window.whole(size_hw)))
    if feature.area_m2 and instance.provenance is not Provenance.DRAWN:
        centre_xy = np.add(shape.centroid.coords[0], footprint.placement.window[:2])
        area_m2 = shape.area * pixel_areas_m2(footprint.placement.source, centre_xy)[0]
        if abs(area_m2 / feature.area_m2 - 1) > _EDITED_SHARE:
            instance = replace(instance, provenance=Provenance.DRAWN, score=None)
    return replace(instance, mask=_mask(shape, size_hw))


def _approved(instance: Instance) -> Instance:
    """Whoever drew a labelled area has checked the model's objects in it."""
    return (
        replace(instance, provenance=Provenance.APPROVED)
        if instance.provenance is Provenance.MODEL
        else instance
    )


def _mask(shape: shapely.Geometry, size_hw: tuple[int, int]) -> Mask:
    x0, y0, x1, y1 = np.clip(shape.bounds, 0, size_hw[::-1] * 2)
    if (x1 - x0) * (y1 - y0) > MAX_AREA_PIXELS:
        raise MaskloopError(f"a shape spans more than {MAX_AREA_PIXELS:,} pixels; label a smaller part")
    rings = shapely.get_rings(shapely.get_parts(shape))
    return rings_to_mask(map(shapely.get_coordinates, rings), size_hw)
