"""What each task of our own Label Studio shows, and where those pixels are now.

A task's URL holds a name, which is where its image was first seen. The name never changes, and never comes
to mean other pixels: Label Studio, the backend and the workers all look it up here.
"""

import hashlib
import os
import posixpath
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from pydantic import Field

from maskloop.records import Record
from maskloop.studio.fingerprint import fingerprint
from maskloop_core.errors import UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.images.reading import FileVersion, file_version

LOCAL_FILES = "/data/local-files"
TILES_FOLDER = "maskloop-tiles"
KEPT_FOLDER = "maskloop-labelled"
_SPARE_BYTES = 2_000_000_000  # of the disk, which copies must leave to the labels


class MissingImageError(UnreadableImageError):
    """The image may well come back, unlike one that is damaged or overwritten."""


class Shown(NamedTuple):
    """Paths are relative to the document root."""

    fingerprint: str  # empty if its folder has been away ever since the workspace was upgraded
    location: str
    source: str  # the user's file, which for a tile is its raster; empty once that holds other pixels

    @property
    def is_tile(self) -> bool:
        return self.location.startswith(f"{TILES_FOLDER}/")


class Catalog(Record):
    images: dict[str, Shown] = Field(default_factory=dict)  # all ever added, so deleted tasks stay deleted
    waiting: set[str] = Field(default_factory=set)  # the names that get a task when their image is at hand


def served_url(name: str) -> str:
    return f"{LOCAL_FILES}/?d={quote(name)}"


@dataclass(frozen=True)
class ServedImages:
    root: Path  # Label Studio's document root: a link to each of the user's folders, tiles and kept copies

    @property
    def catalog_path(self) -> Path:
        return self.root / "maskloop-catalog.json"

    def locate(self, name: str, *, keep: bool = False) -> Path:
        """Return a file with the name's pixels. With `keep`, it is a copy that outlasts the user's."""
        name = posixpath.normpath("/" + name).lstrip("/")  # rooting it first makes ".." stop at the root
        shown = self._images().get(name) or Shown("", name, name)
        original = self.root / shown.location
        copy = (
            self.root
            / KEPT_FOLDER
            / hashlib.sha256(name.encode()).hexdigest()[:16]
            / posixpath.basename(name)
        )
        if shows(original, shown):
            return (
                _kept(original, copy, shown) if keep and shown.fingerprint and not shown.is_tile else original
            )
        if shows(copy, shown):
            return copy
        if os.path.isfile(original):  # noqa: PTH113
            raise UnreadableImageError(
                f"{name} has been overwritten; put the original back, or run `maskloop up` again, which "
                "gives the new image a task of its own."
            )
        raise MissingImageError(
            f"{name} is missing; put it back, or run `maskloop up` on the folder that holds it now."
        )

    def _images(self) -> dict[str, Shown]:
        return _load_images(file_version(self.catalog_path)) if self.catalog_path.exists() else {}


def shows(path: Path, shown: Shown) -> bool:
    with suppress(OSError, ValueError, UnreadableImageError):
        return path.is_file() and (not shown.fingerprint or fingerprint(path) == shown.fingerprint)
    return False


@lru_cache(maxsize=1)
def _load_images(version: FileVersion) -> dict[str, Shown]:
    return (Catalog.load(version[0]) or Catalog()).images


def _kept(original: Path, copy: Path, shown: Shown) -> Path:
    """Make the copy, or bring its metadata up to date. Without room for it, the original must do."""
    with suppress(OSError):
        now, then = original.stat(), copy.stat() if copy.exists() else None
        is_current = then and then.st_size == now.st_size and then.st_mtime_ns >= now.st_mtime_ns
        if not is_current and shutil.disk_usage(copy.parents[2]).free > _SPARE_BYTES:
            with staged(copy) as aside:
                shutil.copyfile(original, aside)
                if not shows(aside, shown):
                    raise OSError(f"{original} changed while it was copied")
    return copy if shows(copy, shown) else original
