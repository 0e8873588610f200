"""Writing images that every training framework decodes to the pixels the labeller saw."""

import shutil
from pathlib import Path, PurePosixPath

from PIL import ExifTags, Image

from maskloop_core.geo.bands import Bands
from maskloop_core.images import browsers_show, open_photo, read_rgb

_JPEG_SUFFIXES = (".jpg", ".jpeg")


def portable_name(name: str) -> str:
    """Keep JPEG and PNG, under a lower-case suffix. HEIC becomes JPEG, and the rest PNG."""
    path = PurePosixPath(name)
    if path.suffix.lower() in (".heic", ".heif"):
        return f"{path.stem}.jpg"
    return path.stem + (path.suffix.lower() if path.suffix.lower() in _JPEG_SUFFIXES else ".png")


def place_image(source: Path, target: Path, bands: Bands = ()) -> None:
    """Copy an image that is already upright, plain and of the target's type; encode any other anew."""
    target.parent.mkdir(parents=True, exist_ok=True)
    as_jpeg = target.suffix in _JPEG_SUFFIXES
    if browsers_show(source) and _is_plain(source, ("JPEG", "MPO") if as_jpeg else ("PNG",)):
        shutil.copyfile(source, target)
    elif as_jpeg:
        Image.fromarray(read_rgb(source, bands=bands)).save(target, quality=95, subsampling=0)
    else:
        Image.fromarray(read_rgb(source, bands=bands)).save(target, compress_level=1)


def _is_plain(path: Path, formats: tuple[str, ...]) -> bool:
    with open_photo(path) as image:
        return (
            image.format in formats
            and image.mode in ("RGB", "L")
            and not image.has_transparency_data
            and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )
