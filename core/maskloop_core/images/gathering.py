"""The images in whatever a user points at: single files, folders and videos."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.images.finding import IMAGE_SUFFIXES, find_files
from maskloop_core.images.video import distinct_frames, is_video
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent

_RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2")
_OTHER_PICTURES = (".avif", ".ecw", ".gif", ".img", ".jfif", ".jp2", ".jxl", ".psd", ".vrt")
_SYSTEM_FILES = ("desktop.ini", "thumbs.db")


def is_media(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES or is_video(path)


def find_media(path: Path, notes: Notes, skipped: Iterable[Path] = ()) -> list[Path]:
    """List the images and videos at or below `path`, outside the `skipped` folders, and note the rest."""
    if not path.exists():
        raise MaskloopError(f"{path} does not exist.")
    files = (
        [path]
        if path.is_file()
        else find_files(path, lambda error: notes.left_out("unreadable folder", error))
    )
    media = []
    for file in _outside(files, path, skipped):
        suffix, name = file.suffix.lower(), file.name if file == path else file.relative_to(path)
        if not file.is_file():
            notes.left_out("broken link", name)
        elif is_media(file):
            media.append(file)
        elif suffix in (*_RAW_SUFFIXES, *_OTHER_PICTURES):
            notes.left_out("picture to be saved as JPEG, PNG or TIFF first", name)
        elif file.name.lower() not in _SYSTEM_FILES:
            notes.left_out("not an image or a video", name)
    return media


def with_frames(
    media: Iterable[Path], folder: Path, notes: Notes, progress: Progress = silent
) -> Iterator[tuple[Path, Path]]:
    """Yield each file with an image of it: itself or, for a video, each distinct frame, saved in `folder`."""
    for file in media:
        try:
            frames = distinct_frames(file, folder, progress) if is_video(file) else [file]
        except UnreadableImageError as error:
            notes.left_out("unreadable video", error)
        else:
            yield from ((file, frame) for frame in frames)


def _outside(files: list[Path], top: Path, skipped: Iterable[Path]) -> list[Path]:
    real = top.resolve()
    inner = [
        top / folder.relative_to(real) for folder in map(Path.resolve, skipped) if real in folder.parents
    ]
    return [file for file in files if not any(map(file.is_relative_to, inner))]
