"""The user's folders of images, each linked into our Label Studio's document root wherever it has gone."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from maskloop.studio.catalog import KEPT_FOLDER, TILES_FOLDER, Catalog, Shown, shows
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.images import content_digest

log = logging.getLogger(__name__)

_IMAGES_PROBED = 3


class ImageFolder(BaseModel):
    link: str  # its name in the document root
    path: Path


def add_folder(folders: list[ImageFolder], path: Path, root: Path) -> None:
    """Link a folder, unless it is linked already. It never takes the link of one that is away.

    A single file is linked into a folder of its own, so that Label Studio serves nothing that lies beside it.
    """
    inner = "" if path.is_dir() else path.name
    if any((root / each.link / inner).resolve() == path for each in folders):
        return
    link = _free_link(path.stem if inner else path.name, folders, root)
    folders.append(ImageFolder(link=link, path=root / link if inner else path))
    _link(root / link / inner, path)


def relink(
    folders: Sequence[ImageFolder], root: Path, earlier_root: Path, catalog: Catalog, bands: Bands
) -> None:
    """Link each folder where it is now. `earlier_root` differs from `root` if the workspace has moved."""
    for folder in folders:
        if _is_real(root / folder.link):  # the workspace was copied with its links followed
            folder.path = root / folder.link
            continue
        known = images_of(folder, catalog)
        probes = [each for each in known[:: max(1, len(known) // _IMAGES_PROBED)] if each.fingerprint]
        moved_along = Path(os.path.normpath(root / os.path.relpath(folder.path, earlier_root)))
        places = [moved_along, folder.path, *_renamed(moved_along), *_renamed(folder.path)]
        taken = {each.path for each in folders if each is not folder}
        found = next(
            (
                place
                for place in dict.fromkeys(places)
                if (place == folder.path and os.path.isdir(place))  # noqa: PTH112
                or (place not in taken and any(_holds(place, probe, bands) for probe in probes))
            ),
            None,
        )
        if found and found != folder.path:
            log.info("The images of %s are now read from %s.", folder.path, found)
            folder.path = found
        _link(root / folder.link, found)


def images_of(folder: ImageFolder, catalog: Catalog) -> list[Shown]:
    return [shown for shown in catalog.images.values() if shown.source.startswith(f"{folder.link}/")]


def _free_link(wanted: str, folders: Sequence[ImageFolder], root: Path) -> str:
    taken = {TILES_FOLDER, KEPT_FOLDER, "", *(each.link for each in folders)}
    names = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in names if name not in taken and not _is_real(root / name))


def _renamed(path: Path) -> Iterator[Path]:
    """Yield where a missing folder would be if it, or a folder above it, had only been renamed."""
    with suppress(OSError):
        if not path.exists():
            above = next(parent for parent in path.parents if parent.exists())
            below = path.relative_to(above).parts[1:]
            yield from (child.joinpath(*below) for child in sorted(above.iterdir()))


def _holds(folder: Path, shown: Shown, bands: Bands) -> bool:
    path = folder / shown.source.partition("/")[2]
    if not shown.is_tile:
        return shows(path, shown)
    with suppress(UnreadableImageError):
        return content_digest(path, bands) == Path(shown.location).parent.name
    return False


def _is_real(link: Path) -> bool:
    return link.exists() and not link.is_symlink()


def _link(link: Path, target: Path | None) -> None:
    """Leave no dangling link, on which copying the workspace would fail."""
    link.unlink(missing_ok=True)
    if target:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target, target_is_directory=target.is_dir())
