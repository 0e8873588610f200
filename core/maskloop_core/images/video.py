"""A video's frames, and the few of them that are worth labelling."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from maskloop_core.errors import UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.images.duplicates import Thumbnail, best_correlations, thumbnail_of
from maskloop_core.images.reading import Pixels, content_digest
from maskloop_core.progress import Progress, silent

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".webm", ".wmv"})
_CANDIDATES_PER_S = 6
_SAME_VIEW_REACH = 0.3  # of the frame: a view that has moved no further is not yet a new one
_SAME_VIEW_CORRELATION = 0.7
_BLURRED_SHARE = 0.3  # of the sharpness of the video's typical view
_BLANK_LEVELS = 8
_CLEARLY_SHARPER = 1.5
_SHARPNESS_PX = 640


class _View(NamedTuple):
    number: int
    thumbnail: Thumbnail
    sharpness: float
    pixels: Pixels


class Video:
    """Frames are upright and numbered from 0. Seeking is inexact in many codecs, so it decodes forwards."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rewind()
        self.frames_per_s = self._capture.get(cv2.CAP_PROP_FPS)
        self.frame_count = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def frames(self, every: int = 1) -> Iterator[tuple[int, Pixels]]:
        for number in count(0, every):
            if (pixels := self._read(number)) is None:
                return
            yield number, pixels

    def frame(self, number: int) -> Pixels:
        if (pixels := self._read(number)) is None:
            raise UnreadableImageError(f"{self.path.name} has no readable frame {number}.")
        return pixels

    def _rewind(self) -> None:
        self._capture, self._next = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG), 0

    def _read(self, number: int) -> Pixels | None:
        if number < self._next:
            self._rewind()
        while self._next <= number:
            if not self._capture.grab():
                return None
            self._next += 1
        is_read, bgr = self._capture.retrieve()
        return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8) if is_read else None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def frame_name(video: Path, number: int) -> str:
    return f"{video.stem}_frame{number:06}.jpg"


def video_of(image_name: str) -> str | None:
    """Return the video that a frame was named after. A name survives every format, where a group does not."""
    frame = re.fullmatch(r"(.+)_frame\d{6,}(-\d+)?\.\w+", image_name)
    return frame[1] if frame else None


def save_frame(pixels: Pixels, target: Path) -> Path:
    Image.fromarray(pixels).save(target, quality=95, subsampling=0)
    return target


def distinct_frames(video: Path, folder: Path, progress: Progress = silent) -> list[Path]:
    """Return the sharpest frame of each view, as JPEGs below `folder`. A video is gone through only once."""
    target = folder / content_digest(video)
    if not target.is_dir():
        with staged(target) as aside:
            aside.mkdir()
            views = _distinct(_sharpest_of_each_view(Video(video), progress))
            saved = {save_frame(v.pixels, aside / frame_name(video, v.number)): v.sharpness for v in views}
            if not saved:
                raise UnreadableImageError(f"{video.name} cannot be read as a video.")
            least = _BLURRED_SHARE * median(saved.values())
            for path in (path for path, sharpness in saved.items() if sharpness < least):
                path.unlink()
    return sorted(target.glob("*.jpg"))


def _sharpest_of_each_view(video: Video, progress: Progress) -> Iterator[_View]:
    first = best = None
    for number, pixels in video.frames(max(1, round(video.frames_per_s / _CANDIDATES_PER_S))):
        progress(f"Choosing frames of {video.path.name}", number, video.frame_count)
        scale = min(1, _SHARPNESS_PX / max(pixels.shape))
        grey = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), None, None, scale, scale, cv2.INTER_AREA)
        view = _View(number, thumbnail_of(grey), float(cv2.Laplacian(grey, cv2.CV_32F).var()), pixels)
        if first and best and _show_one_view(first, view):
            best = max(best, view, key=lambda each: each.sharpness)
            continue
        if best:
            yield best
        first = best = view
    if best:
        yield best


def _distinct(views: Iterator[_View]) -> Iterator[_View]:
    """The best frames of two views may lie on either side of the change between them."""
    kept = next(views, None)
    for view in views:
        if kept and _show_one_view(kept, view):
            kept = view if view.sharpness > _CLEARLY_SHARPER * kept.sharpness else kept
        elif kept:
            yield kept
            kept = view
    if kept:
        yield kept


def _show_one_view(first: _View, second: _View) -> bool:
    if max(np.ptp(first.thumbnail), np.ptp(second.thumbnail)) < _BLANK_LEVELS:  # no detail to correlate
        return True
    return (
        next(best_correlations(first.thumbnail, [second.thumbnail], _SAME_VIEW_REACH))
        >= _SAME_VIEW_CORRELATION
    )
