"""Knowing an image by what it shows, cheaply enough for a card of 20,000 frames."""

import hashlib
import os
import struct
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image

from maskloop_core.images.reading import FileVersion, file_version

_SAMPLE_BYTES = 16_384
_START_OF_IMAGE, _START_OF_SCAN, _APP1 = b"\xff\xd8", 0xFFDA, 0xFFE1
_METADATA = {*range(0xFFE0, 0xFFF0), 0xFFFE}  # the APPn and COM segments


def fingerprint(path: Path) -> str:
    """Return a key that changes with the pixels. That of a JPEG survives geotagging and other metadata."""
    return _fingerprint(file_version(path))


@lru_cache(maxsize=4096)
def _fingerprint(version: FileVersion) -> str:
    with version[0].open("rb") as file:
        with suppress(ValueError, struct.error):
            return hashlib.sha256(_jpeg_essence(file)).hexdigest()[:32]
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _jpeg_essence(file: BinaryIO) -> bytes:
    """Return the coding tables, the orientation, and the length and three samples of the coded pixels.

    Their codes have variable lengths, so an edit anywhere shifts all that follows it.
    """
    if file.read(2) != _START_OF_IMAGE:
        raise ValueError("not a JPEG")
    parts, marker, orientation = [], 0, None
    while marker != _START_OF_SCAN:
        marker, length = struct.unpack(">HH", file.read(4))
        if marker < 0xFFC0 or length < 2:
            raise ValueError("not a segment")
        segment = file.read(length - 2)
        if marker == _APP1 and segment.startswith(b"Exif") and orientation is None:
            orientation = _orientation(segment)
        elif marker not in _METADATA:
            parts.append(segment)
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    for offset in (start, (start + end) // 2, max(start, end - _SAMPLE_BYTES)):
        file.seek(offset)
        parts.append(file.read(_SAMPLE_BYTES))
    return b"".join([f"{orientation or 1} {end - start}".encode(), *parts])


def _orientation(exif_segment: bytes) -> object:
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error), warnings.catch_warnings(action="ignore"):  # damaged EXIF
        exif.load(exif_segment)
        return exif.get(ExifTags.Base.Orientation)
    return None
