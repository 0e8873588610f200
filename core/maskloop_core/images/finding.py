"""Listing the files below a folder as a person sees them: through links, and without hidden ones."""

import os
from collections.abc import Callable
from pathlib import Path

from maskloop_core.errors import MaskloopError

IMAGE_SUFFIXES = frozenset({".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def find_files(folder: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """List them in a stable order. A folder that several links lead to is entered once, and none above."""
    if not folder.is_dir():
        raise MaskloopError(f"{folder} is not a folder; give the folder that holds the images.")
    files: list[Path] = []
    entered, tops = set(folder.resolve().parents), [folder]
    for top in tops:  # links come last, so that a file keeps the name under which it really lies
        for parent, folders, names in os.walk(top, onerror=on_error):
            here = Path(parent)
            if (real := here.resolve()) in entered:
                folders.clear()
                continue
            entered.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            tops += [here / name for name in folders if (here / name).is_symlink()]
            files += [here / name for name in names if not name.startswith(".")]
    return sorted(files)


def find_images(folder: Path) -> list[Path]:
    return [path for path in find_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()]
