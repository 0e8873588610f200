"""Pascal VOC's mask images, and the files that name their values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskloop_core.errors import MaskloopError
from maskloop_core.formats.label_files import read_lines
from maskloop_core.images import open_photo
from maskloop_core.notes import Notes

VOID = 255
BACKGROUND_NAMES = ("background", "_background_", "__background__")
_NAME_FILES = ("labelmap.txt", "class_names.txt", "classes.txt", "labels.txt", "classification.txt")
_LABELMAP_ROW = re.compile(r"(?P<name>.+):(?P<colour> *\d+ *, *\d+ *, *\d+ *)?:[^:]*:[^:]*")

Colour = tuple[int, ...]


def _palette_colour(index: int) -> Colour:
    """VOC deals an index's bits out to red, green and blue in turn, from each channel's top bit down."""
    return tuple(sum((index >> 3 * bit + channel & 1) << 7 - bit for bit in range(3)) for channel in range(3))


PALETTE = [_palette_colour(index) for index in range(256)]
_PALETTE_INDEX = {colour: index for index, colour in enumerate(PALETTE)}


@dataclass(frozen=True)
class MaskLegend:
    names: dict[int, str]  # by mask value, without the background
    values: dict[Colour, int]  # for masks saved as RGB

    @classmethod
    def standard(cls, names: dict[int, str]) -> "MaskLegend":
        return cls(names, _PALETTE_INDEX)


def read_legend(folders: Sequence[Path], notes: Notes) -> MaskLegend | None:
    """Read CVAT's labelmap.txt (name:r,g,b:parts:actions) or a plain list of names."""
    file = next(
        (path for folder in folders for name in _NAME_FILES if (path := folder / name).is_file()), None
    )
    if file is None:
        return None
    lines = [line for line in read_lines(file) if line and line != "__ignore__"]
    rows = (
        list(_labelmap_rows(lines, file)) if file.name == "labelmap.txt" else [(name, ()) for name in lines]
    )
    background = next((row for row in rows if row[0].lower() in BACKGROUND_NAMES), ("background", ()))
    if rows and background not in rows:
        notes.add(f"{file.name} has no line `background`, so mask value 1 is its first name", rows[0][0])
    rows = [background, *(row for row in rows if row is not background)]
    names = {value: name for value, (name, _) in enumerate(rows) if value}
    return MaskLegend(
        names, _PALETTE_INDEX | {colour: value for value, (_, colour) in enumerate(rows) if colour}
    )


def _labelmap_rows(lines: list[str], file: Path) -> Iterator[tuple[str, Colour]]:
    for line in lines:
        if row := _LABELMAP_ROW.fullmatch(line):
            yield row["name"].strip(), tuple(map(int, re.findall(r"\d+", row["colour"] or "")))
        elif not line.startswith("#"):
            raise MaskloopError(f"{file} has the line {line!r:.60}; each must read name:r,g,b::")


def write_legend(classes: tuple[str, ...], folder: Path) -> None:
    rows = (
        f"{' '.join(name.splitlines())}:{','.join(map(str, colour))}::\n"
        for name, colour in zip(("background", *classes), PALETTE, strict=False)
    )
    (folder / "labelmap.txt").write_text("# label:color_rgb:parts:actions\n" + "".join(rows), "utf-8")


def read_values(path: Path, legend: MaskLegend | None = None) -> NDArray[np.integer]:
    """Return a mask's values, with the void border as background. Only a class mask has a legend."""
    with open_photo(path) as image:
        if image.mode.startswith("I"):
            return np.asarray(image)
        indexed = image.mode == "P"
        values = np.array(
            image if indexed else image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
        )
    if values.ndim == 3:
        values = _values_of_colours(values, legend)
    elif not indexed and np.isin(values, (0, VOID)).all():
        return values // VOID  # white on black is one class, not all border
    values[values == VOID] = 0
    return values


def write_values(values: NDArray[np.unsignedinteger], path: Path) -> None:
    """Write a palette PNG or, for more objects than a palette has room for, a 16-bit one."""
    if values.max() < VOID:
        image = Image.fromarray(values.astype(np.uint8, copy=False))
        image.putpalette([channel for colour in PALETTE for channel in colour])
    else:
        image = Image.fromarray(values.astype(np.uint16))
    image.save(path, compress_level=3)


def _values_of_colours(rgb: NDArray[np.uint8], legend: MaskLegend | None) -> NDArray[np.uint8]:
    image = Image.fromarray(rgb)
    counted = image.getcolors(256)
    if counted is None:
        raise MaskloopError("its mask has over 256 colours, as after smoothing or JPEG; save it as exact PNG")
    colours = sorted(colour for _, colour in counted if isinstance(colour, tuple))
    known = legend.values if legend else _PALETTE_INDEX
    if all(colour in known for colour in colours):
        values = [known[colour] for colour in colours]
    elif all(len(set(colour)) == 1 for colour in colours):  # grey values, saved in three channels
        binary = {colour[0] for colour in colours} <= {0, VOID}
        values = [colour[0] // VOID if binary else colour[0] for colour in colours]
    elif legend is None:  # an object mask's colours need only differ
        values = [rank + 1 if any(c) and c != PALETTE[VOID] else 0 for rank, c in enumerate(colours)]
    else:
        stray = ",".join(map(str, next(colour for colour in colours if colour not in known)))
        raise MaskloopError(f"its mask has a colour of no known class; add `name:{stray}::` to labelmap.txt")
    weights = np.array([1 << 16, 1 << 8, 1], np.uint32)
    return np.array(values, np.uint8)[np.searchsorted(np.array(colours, np.uint32) @ weights, rgb @ weights)]
