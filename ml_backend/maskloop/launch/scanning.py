"""Finding the images in a project's folders, and matching them by content to those that it knows."""

import logging
import os
import posixpath
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from pathlib import Path

from pydantic import Field

from maskloop.records import Record
from maskloop.studio.catalog import TILES_FOLDER, Catalog, Shown
from maskloop.studio.fingerprint import fingerprint
from maskloop.workspace import Workspace
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.viewable import viewable_images
from maskloop_core.images.gathering import find_media
from maskloop_core.images.video import distinct_frames, is_video
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

# From the surest likeness to the weakest. They differ only for files with the same pixels.
_LIKENESSES: tuple[Callable[[Shown], Hashable], ...] = (
    lambda shown: (shown.fingerprint, shown.location),
    lambda shown: (shown.fingerprint, posixpath.basename(shown.location)),
    lambda shown: shown.fingerprint,
)


class _Scanned(Record):
    """By file: its size and times, and what it showed then. This spares a later scan from opening it."""

    files: dict[str, tuple[str, list[Shown]]] = Field(default_factory=dict)


def scan(workspace: Workspace, links: Sequence[str], bands: Bands, progress: Progress) -> list[list[Shown]]:
    """Return what each linked folder shows: photographs, rasters as tiles and videos as frames."""
    root, memory = workspace.served_images.absolute(), workspace.cache / "scanned.json"
    earlier, now, notes = _Scanned.load_if_sound(memory) or _Scanned(), _Scanned(), Notes()
    folders: list[list[Shown]] = []
    for link in links:
        sources = _sources(workspace, link, notes)
        folders.append([])
        for done, source in enumerate(sources):
            try:
                status = os.stat(f"{root}/{source}")  # noqa: PTH116
                stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {bands}"
                known_stamp, images = earlier.files.get(source, ("", []))
                if stamp != known_stamp or _lacks_tiles(root, images):
                    progress("Reading new images", done, len(sources))
                    images = _read(root, source, bands, progress)
            except (UnreadableImageError, OSError, UnicodeError) as error:
                log.warning("Left out %a: %s", source, error)
                continue
            now.files[source] = (stamp, images)
            folders[-1] += images
    if now != earlier:
        now.save(memory)
    for line in notes.summary():
        log.warning("%s", line)
    return folders


def follow(catalog: Catalog, folders: Sequence[Sequence[Shown]]) -> set[str]:
    """Point each name at its pixels, enter new images as waiting, and return the names that are at hand.

    Copies within a folder are images of their own. A folder that repeats another's images adds nothing.
    """
    free = {shown.location: shown for folder in folders for shown in folder}
    for name, shown in catalog.images.items():
        if not shown.fingerprint and shown.location in free:
            catalog.images[name] = free[shown.location]
    lost = dict(catalog.images)
    for likeness in _LIKENESSES:
        alike: defaultdict[Hashable, deque[str]] = defaultdict(deque)
        for shown in free.values():
            alike[likeness(shown)].append(shown.location)
        for name, shown in list(lost.items()):
            if locations := alike.get(likeness(shown)):
                catalog.images[name] = free.pop(locations.popleft())
                del lost[name]

    for folder in folders:
        here = {shown.location for shown in folder}
        elsewhere = Counter(each.fingerprint for each in catalog.images.values() if each.location not in here)
        for shown in folder:
            if free.pop(shown.location, None) is None:
                continue
            if elsewhere[shown.fingerprint]:
                elsewhere[shown.fingerprint] -= 1
            else:
                name = _unused_name(catalog, shown.location)
                catalog.images[name] = shown
                catalog.waiting.add(name)
    return catalog.images.keys() - lost.keys()


def _unused_name(catalog: Catalog, location: str) -> str:
    """An overwritten file's name stays with its old pixels. The new ones keep at least the file name."""
    folder, file = posixpath.split(location)
    others = (f"{folder}/version-{number}/{file}" for number in count(2))
    return (
        next(name for name in others if name not in catalog.images)
        if location in catalog.images
        else location
    )


def _sources(workspace: Workspace, link: str, notes: Notes) -> list[str]:
    folder = workspace.served_images.absolute() / link
    depth = len(folder.parts)
    return ["/".join((link, *path.parts[depth:])) for path in find_media(folder, notes, [workspace.root])]


def _lacks_tiles(root: Path, images: Sequence[Shown]) -> bool:
    return any(each.is_tile and not (root / each.location).exists() for each in images)


def _read(root: Path, source: str, bands: Bands, progress: Progress) -> list[Shown]:
    source.encode()  # a URL cannot name a file whose name is no valid text
    file, made = root / source, root / TILES_FOLDER
    paths = (
        distinct_frames(file, made, progress)
        if is_video(file)
        else viewable_images(file, made, progress, bands)
    )
    return [Shown(fingerprint(path), path.relative_to(root).as_posix(), source) for path in paths]
