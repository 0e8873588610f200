"""Reading an image as the labeller's browser shows it: upright, 8-bit RGB. Rasters are read by window."""

from __future__ import annotations

import hashlib
import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import ExifTags, Image

from maskloop_core.errors import UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window

if TYPE_CHECKING:
    from maskloop_core.geo.raster import Raster

MAX_IMAGE_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = range(5, 9)  # the EXIF orientations that swap width and height

Pixels = NDArray[np.uint8]  # (H, W, 3), RGB
FileVersion = tuple[Path, int, int, int]


def read_size_hw(path: Path) -> tuple[int, int]:
    """Return the upright size without decoding the pixels."""
    if raster := as_raster(path):
        return raster.size_hw
    with open_photo(path) as image:
        turned = _orientation(image) in _QUARTER_TURNS
        return (image.width, image.height) if turned else (image.height, image.width)


def read_rgb(
    path: Path, window: Window | None = None, *, bands: Bands = (), at_least_px: int | None = None
) -> Pixels:
    """Return the upright image, or a window that lies within it. Treat the array as read-only.

    With `at_least_px`, a whole JPEG or raster may come back smaller, which is faster, but no side falls
    below that.
    """
    if raster := as_raster(path, bands):
        return _read_raster(raster, window, at_least_px)
    if window is None or window == Window.whole(read_size_hw(path)):
        return np.asarray(_decode(path, None if window else at_least_px))
    return np.array(_decoded_once(file_version(path)).crop(window))


def content_digest(path: Path, bands: Bands = ()) -> str:
    """Return a key that changes whenever the pixels that `read_rgb` gives would."""
    digest = _hash_file(file_version(path))
    if bands and (is_tiff(path) or is_deep_png(path)):
        digest = hashlib.sha256(f"{digest} {bands}".encode()).hexdigest()
    return digest[:32]


def file_version(path: Path) -> FileVersion:
    """Return a cheap key under which to remember something about a file until it changes."""
    with _explained(path):
        status = path.stat()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_tiff(path: Path) -> bool:
    return _header(path).startswith(_TIFF_SIGNATURES)


def is_heif(path: Path) -> bool:
    header = _header(path)
    return header[4:8] == b"ftyp" and header[8:12] in _HEIF_BRANDS


def is_deep_png(path: Path) -> bool:
    """It has 16 bits a channel, of which most cameras fill 10 or 12, so it needs a raster's stretch."""
    header = _header(path)
    return header.startswith(b"\x89PNG") and header[24:25] == b"\x10"


def browsers_show(path: Path) -> bool:
    """Tell whether every browser shows the file as `read_rgb` gives it."""
    return not (is_tiff(path) or is_heif(path) or is_deep_png(path))


def as_raster(path: Path, bands: Bands = ()) -> Raster | None:
    """Return a reader by window if the file is more than an ordinary photograph."""
    if not (is_tiff(path) or is_deep_png(path)):
        return None
    from maskloop_core.geo.raster import open_raster  # GDAL takes a while to load

    raster = open_raster(path, bands)
    return None if raster.is_photo and math.prod(raster.size_hw) <= MAX_IMAGE_PIXELS else raster


@contextmanager
def open_photo(path: Path) -> Iterator[Image.Image]:
    """Read the header, and refuse an image that would take too much memory to decode."""
    with _explained(path):
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=_heif_formats() if is_heif(path) else _FORMATS)
        with image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image


def _header(path: Path) -> bytes:
    with _explained(path), path.open("rb") as file:
        return file.read(32)


@cache
def _heif_formats() -> tuple[str, ...]:
    import pillow_heif  # most runs need none of its libraries

    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _read_raster(raster: Raster, window: Window | None, at_least_px: int | None) -> Pixels:
    step = max(1, min(raster.size_hw) // at_least_px) if at_least_px and window is None else 1
    window = window or Window.whole(raster.size_hw)
    if math.prod(window.size_hw) > MAX_IMAGE_PIXELS * step**2:
        raise UnreadableImageError(
            f"{raster.path.name} has more than {MAX_IMAGE_PIXELS:,} pixels, too many to take in at once; "
            "cut it into tiles with `maskloop up` or `maskloop import`."
        )
    return raster.read(window) if step == 1 else raster.read_reduced(step)


@cached(
    LRUCache(MAX_IMAGE_PIXELS, getsizeof=lambda frame: math.prod(frame.size)), condition=threading.Condition()
)
def _decoded_once(version: FileVersion) -> Image.Image:
    """Keep the frames that were last cut up, since a JPEG can only be decoded whole.

    They stay with Pillow: turning all of one into an array takes as long as decoding it.
    """
    return _decode(version[0])


def _decode(path: Path, at_least_px: int | None = None) -> Image.Image:
    with open_photo(path) as stored:
        turn = _TO_UPRIGHT.get(_orientation(stored))
        if at_least_px:
            stored.draft("RGB", (at_least_px, at_least_px))
        stored.load()
        image = _as_rgb(stored)
        return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that a browser obeys: none in WebP or XMP, nor after a PNG's pixels.

    Pillow turns a TIFF or a HEIC by itself.
    """
    if image.format in ("WEBP", "TIFF", "HEIF") or "exif" not in image.info:
        return 1
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # damaged metadata does not stop a browser either
        exif.load(image.info["exif"])
    return exif.get(ExifTags.Base.Orientation, 1)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=100_000)
def _hash_file(version: FileVersion) -> str:
    path = version[0]
    with _explained(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UnreadableImageError(
            f"{path.name} has more than {MAX_IMAGE_PIXELS:,} pixels; scale it down, or save it as a TIFF."
        ) from None
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise UnreadableImageError(f"{path.name} cannot be read as an image ({error}).") from error
