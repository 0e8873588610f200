"""Finding the image that a label file means, when its path comes from another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from maskloop_core.errors import MaskloopError
from maskloop_core.formats.label_files import scratch_folder
from maskloop_core.images import IMAGE_SUFFIXES, find_files, find_images
from maskloop_core.images.video import VIDEO_SUFFIXES, Video, frame_name, is_video, save_frame
from maskloop_core.names import folded, reference_path, split_named_by, split_of_folder, without_upload_prefix


class ImageNotFoundError(MaskloopError):
    """No file is known to be the image that some labels belong to."""


class StrayLayerError(ImageNotFoundError):
    """A GIS file outlines no object on the images at hand. It may be a flight path, or a trial's plots."""


class ImageFinder:
    """Tries a reference as a path from each of `bases`, then by name in those and below `trees`."""

    def __init__(self, bases: Iterable[Path], trees: Iterable[Path]) -> None:
        self._bases = [base for base in dict.fromkeys(bases) if base.is_dir()]
        self._trees = [tree for tree in dict.fromkeys(trees) if tree.is_dir()]
        self._video: Video | None = None  # the last one used, since its frames are listed in order

    def find(self, reference: str, *, near: Path | None = None) -> Path:
        """Return the image. `near` is the label file, whose folder and name settle a tie."""
        if (frame := re.fullmatch(r"(.+)#(\d{1,9})", reference)) and is_video(Path(frame[1])):
            return self._frame(self.find(frame[1], near=near), int(frame[2]))
        path = reference_path(reference)
        for base in [near.parent, *self._bases] if near else self._bases:
            if os.path.isfile(base / path):  # noqa: PTH113  (Path.is_file raises for a name that is too long)
                return Path(os.path.normpath(base.resolve() / path))
        for name in (path.name, without_upload_prefix(path.name)):
            if candidates := self._by_name.get(folded(name)):
                return self._closest(path, candidates, near)
        raise ImageNotFoundError(reference[:200])

    def find_for(self, file: Path, stated: str | None) -> Path:
        """Return the image of a label file of its own. One beside it under its name beats what it states."""
        path = reference_path(stated or f"{file.stem}.png")
        beside = file.with_suffix(path.suffix)
        if beside != file and beside.is_file():
            return beside
        try:
            return self.find(str(path), near=file)
        except ImageNotFoundError:
            namesakes = (self._by_name.get(folded(file.stem + suffix), ()) for suffix in IMAGE_SUFFIXES)
            if candidates := [image for images in namesakes for image in images]:
                return self._closest(PurePosixPath(file.stem), candidates, file)
            raise ImageNotFoundError(f"{path} of {file.name}") from None

    def _frame(self, video: Path, number: int) -> Path:
        """Give a file to the frame that `predict` calls `walk.mp4#12`."""
        if self._video is None or self._video.path != video:
            self._video = Video(video)
        return save_frame(self._video.frame(number), scratch_folder() / frame_name(video, number))

    def _closest(self, path: PurePosixPath, candidates: list[Path], near: Path | None) -> Path:
        split = (split_named_by(near.stem) or split_of_folder(near.parent.name)) if near else None

        def likeness(candidate: Path) -> tuple[int, bool, bool]:
            pairs = zip(path.parent.parts[::-1], candidate.parent.parts[::-1], strict=False)
            shared_folders = len(list(takewhile(lambda pair: folded(pair[0]) == folded(pair[1]), pairs)))
            in_split = split is not None and split in map(split_named_by, candidate.parts[-3:-1])
            return shared_folders, in_split, candidate.name == path.name

        best, *others = sorted(candidates, key=likeness, reverse=True)
        if others and likeness(others[0]) == likeness(best):
            raise ImageNotFoundError(f"{path} could be {best} or {others[0]}")
        folder = folded(path.parent.name)
        if folder != folded(best.parent.name) and folder in self._folder_names and folder != "images":
            raise ImageNotFoundError(str(path))  # its own folder is here, so this is a namesake
        return best

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        beside = (path for base in self._bases for path in base.resolve().iterdir())
        below = (path for tree in self._trees for path in find_files(tree.resolve()))
        by_name = defaultdict(list)
        for path in sorted({*beside, *below}):
            if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
                by_name[folded(path.name)].append(path)
        return by_name

    @cached_property
    def _folder_names(self) -> set[str]:
        return {folded(path.parent.name) for paths in self._by_name.values() for path in paths}


def images_by_stem(folder: Path) -> dict[str, Path]:
    """Index the images below a folder by their folded relative path, less the suffix."""
    paths = find_images(folder) if folder.is_dir() else []
    return {folded(path.relative_to(folder).with_suffix("").as_posix()): path for path in paths}
