"""Reading labelled images."""

from pathlib import Path

from maskloop_core.dataset import Dataset
from maskloop_core.geo.bands import Bands
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent


def read(
    path: str | Path,
    *,
    images: str | Path | None = None,
    class_field: str | None = None,
    masks: str | None = None,
    bands: Bands = (),
    notes: Notes | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Read a file or folder in any supported format. `images` is their folder, if it is somewhere else.

    `class_field` and `masks` are as the options of those names. What had to be left out goes to `notes`,
    or else to the log.
    """
    from maskloop_core.formats import read_dataset

    folder = None if images is None else Path(images)
    return read_dataset(
        Path(path),
        images=folder,
        class_field=class_field,
        masks=masks,
        bands=tuple(bands),
        notes=notes,
        progress=progress,
    )
