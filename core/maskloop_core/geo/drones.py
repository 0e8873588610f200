"""Roughly where a DJI frame lies, from the position, height and direction that the drone wrote into it.

It assumes flat ground at the height of the take-off point, and a lens without distortion.
"""

import math
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from maskloop_core.geo.placement import Source
from maskloop_core.images import open_photo, read_size_hw
from maskloop_core.notes import Notes

_MOST_TILT_DEGREES = 5  # changes the scale at the frame's edge by about a twentieth
_LEAST_HEIGHT_M = 2  # the barometer drifts by about a metre
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_WIDEST_SENSOR = 1.6  # width over height. A wider frame is cut from a sensor, mostly of 4:3


def locate_frame(path: Path, notes: Notes) -> Source | None:
    """Return a georeference in metres east and north of the drone, or None if the frame has none to give."""
    with open_photo(path) as image:
        if b"drone-dji" not in image.info.get("xmp", b""):
            return None
        try:
            return _locate(image, path)
        except (ArithmeticError, KeyError, SyntaxError, TypeError):
            notes.add("No ground sizes, since the drone's tags are incomplete", path.name)
        except ValueError as error:
            notes.add(f"No ground sizes, since {error}", path.name)
    return None


def _locate(image: Image.Image, path: Path) -> Source:
    described = image.getxmp()["xmpmeta"]["RDF"]["Description"]
    flight: dict[str, Any] = {}
    for description in described if isinstance(described, list) else [described]:
        flight |= description
    exif = image.getexif()
    camera, gps = exif.get_ifd(ExifTags.IFD.Exif), exif.get_ifd(ExifTags.IFD.GPSInfo)
    height, width = read_size_hw(path)
    if (camera[ExifTags.Base.ExifImageWidth], camera[ExifTags.Base.ExifImageHeight]) != (width, height):
        raise ValueError("the frame was cropped, scaled or turned after it was taken")
    if not abs(float(flight["GimbalPitchDegree"]) + 90) <= _MOST_TILT_DEGREES:
        raise ValueError("the camera did not point straight down")
    if not (height_m := float(flight["RelativeAltitude"])) >= _LEAST_HEIGHT_M:
        raise ValueError(f"the drone was less than {_LEAST_HEIGHT_M} m above its take-off point")

    sensor_height = height if width / height <= _WIDEST_SENSOR else width * 3 / 4
    focal_px = float(flight.get("CalibratedFocalLength", 0)) or (
        camera[ExifTags.Base.FocalLengthIn35mmFilm]
        * math.hypot(width, sensor_height)
        / _FULL_FRAME_DIAGONAL_MM
    )
    # Looking straight down, roll turns the frame as yaw does. Some gimbals report half a turn of each.
    heading = math.radians(float(flight["GimbalYawDegree"]) + float(flight.get("GimbalRollDegree", 0)))
    cos, sin = (height_m / focal_px * part for part in (math.cos(heading), math.sin(heading)))
    latitude = _degrees(gps[ExifTags.GPS.GPSLatitude], gps[ExifTags.GPS.GPSLatitudeRef] == "S")
    longitude = _degrees(gps[ExifTags.GPS.GPSLongitude], gps[ExifTags.GPS.GPSLongitudeRef] == "W")
    if not (0 < abs(latitude) <= 90 and abs(longitude) <= 180 and math.isfinite(cos)):
        raise ValueError("the drone did not know its position")

    from rasterio.crs import CRS  # GDAL takes a while to load

    crs = CRS.from_dict(proj="aeqd", lat_0=latitude, lon_0=longitude, datum="WGS84")
    transform = cos, -sin, (height * sin - width * cos) / 2, -sin, -cos, (width * sin + height * cos) / 2
    return Source(name=path.name, key=str(path), bands=(), crs_wkt=crs.to_wkt(), transform=transform)


def _degrees(degrees_minutes_seconds: tuple[float, float, float], negative: bool) -> float:
    size = sum(float(part) / 60**power for power, part in enumerate(degrees_minutes_seconds))
    return -size if negative else size
