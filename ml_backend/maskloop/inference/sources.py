"""Finding the images and videos to label, and working through them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from maskloop_core.errors import MaskloopError
from maskloop_core.images.gathering import find_media, with_frames
from maskloop_core.images.video import is_video
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_core.reports.results import OVERLAYS

_FRAMES = "video-frames"
_MOST_STREAMS = min(4, os.cpu_count() or 1)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def find_sources(paths: Iterable[Path], out: Path, notes: Notes) -> dict[str, Path]:
    """Return each image and video by its name in the results. Our own pictures in `out` are passed over."""
    found: dict[Path, str] = {}
    for path in paths:
        if not (files := find_media(path, notes, skipped=[out / OVERLAYS, out / _FRAMES])):
            raise MaskloopError(" ".join([f"{path} holds no images or videos.", *notes.sentences()]))
        found |= {file: file.name if file == path else file.relative_to(path).as_posix() for file in files}
    are_unique = len(set(found.values())) == len(found)
    return {name if are_unique else file.as_posix(): file for file, name in found.items()}


def with_distinct_frames(
    sources: Mapping[str, Path], out: Path, notes: Notes, progress: Progress
) -> dict[str, Path]:
    """Put each video's distinct frames, saved in `out`, in its place."""
    names = {path: name for name, path in sources.items()}
    images = {
        names[file] if image == file else f"{names[file]}/{image.name}": image
        for file, image in with_frames(names, out / _FRAMES, notes, progress)
    }
    if not images:
        raise MaskloopError(" ".join(["Nothing could be read.", *notes.sentences()]))
    return images


def streams_for(sources: Iterable[Path]) -> int:
    """A lone image gets all the cores. Several, or a video's frames, run side by side."""
    return min(_MOST_STREAMS, sum(_MOST_STREAMS if is_video(path) else 1 for path in sources) or 1)


def in_order(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int) -> Iterator[_Result]:
    """Map on several threads without reading far ahead, as `Executor.map` would through a whole video."""
    if threads == 1:  # so that Ctrl-C need not wait for a whole raster
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
