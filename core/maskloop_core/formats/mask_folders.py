"""Images with a mask each, paired by name, as in `images/a.jpg` and `masks/a_mask.png`."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import MISSING_IMAGE, DatasetBuilder
from maskloop_core.formats.fitting import fitted
from maskloop_core.formats.label_images import patches
from maskloop_core.formats.mask_values import (
    IGNORE,
    ONLY_CLASS,
    WHITE,
    Meaning,
    meaning_of_legend,
    obvious_meaning,
    parse_meaning,
    read_mask_values,
)
from maskloop_core.formats.voc_masks import BACKGROUND_NAMES, read_legend
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import IMAGE_SUFFIXES, find_files, read_size_hw
from maskloop_core.names import folded, split_of_folder

_MASK_WORD = re.compile(
    r"(mask|label|labelid|lbl|annotation|annot|ann|gt|groundtruth|seg|segmentation|semantic|instance|inst)s?"
)
_INSTANCE_WORD = re.compile(r"(?<![a-z])inst(ance)?s?(?![a-z])")
_IMAGE_WORD = re.compile(r"(image|img|rgb|photo|original|raw|jpegimage)s?")
_THICKEST_BORDER_PX = 15


class _Name(NamedTuple):
    """A file's path, without the words that tell an image from its mask."""

    folders: tuple[str, ...]
    stem: str
    is_mask: bool


_Names = dict[Path, _Name]


class Pairs(NamedTuple):
    masks: dict[Path, Path]  # by image
    strays: list[tuple[str, Path]]  # the files without a partner, each with the reason


def find_pairs(builder: DatasetBuilder, skipped: Sequence[Path]) -> Pairs:
    images, masks = _images_and_masks(builder, [path.resolve() for path in skipped])
    by_stem = defaultdict(list)
    for path, name in images.items():
        by_stem[name.stem].append(path)
    pairs: dict[Path, Path] = {}
    strays = []
    for mask, name in masks.items():
        namesakes = by_stem[name.stem] or by_stem[re.sub(r" [a-z]+$", "", name.stem)]  # as in a_L.png
        alike = [path for path in namesakes if images[path].folders == name.folders] or namesakes
        if len(alike) != 1:
            strays.append(("mask that fits several images" if alike else MISSING_IMAGE, mask))
        elif (other := pairs.setdefault(alike[0], mask)) != mask:
            raise MaskloopError(
                f"{alike[0].name} has two masks, {other} and {mask}; give the folder of the masks to read."
            )
    return Pairs(pairs, strays + [("not labelled", path) for path in images if path not in pairs])


def read(builder: DatasetBuilder, pairs: Pairs) -> Dataset:
    for reason, file in pairs.strays:
        builder.notes.left_out(reason, file.name)
    first = next(iter(pairs.masks.values()))
    legend = None if builder.masks else read_legend([*first.parents[:2], builder.path], builder.notes)
    meaning = parse_meaning(builder.masks) if builder.masks else meaning_of_legend(legend) if legend else None
    values, sizes_hw = {}, {}
    for image, mask in builder.each(list(pairs.masks.items())):
        with builder.one_image(mask.name):
            values[image], sizes_hw[image] = read_mask_values(mask, meaning)
    if not values:
        return builder.dataset()

    # A list of names does not say whether white or black is the object.
    is_binary = {value for by_value in values.values() for value in by_value} == {0, WHITE}
    if not meaning or (legend and is_binary and (WHITE,) * 3 not in legend.values):
        label = legend.names[1] if legend and len(legend.names) == 1 else ONLY_CLASS
        if _INSTANCE_WORD.search(f"{first.parent.name} {first.stem}".lower()) and not is_binary:
            meaning = Meaning({}, label)
        else:
            meaning = obvious_meaning(list(values.values()), label, first.parent)
        builder.notes.add("Masks were read as follows, which --masks can change", meaning.spelled())
    for image, by_value in values.items():
        with builder.one_image(pairs.masks[image].name):
            folders = _name(pairs.masks[image].relative_to(builder.path.resolve())).folders
            split = next(filter(None, map(split_of_folder, folders)), None)
            sample = Sample(image.name, image, read_size_hw(image), split=split)
            builder.add(fitted(_labelled(sample, by_value, meaning, sizes_hw[image]), sizes_hw[image]))
    named = (name for _, name in sorted(meaning.names.items()))
    return builder.dataset(name for name in named if name.lower() not in (IGNORE, *BACKGROUND_NAMES))


def _images_and_masks(builder: DatasetBuilder, skipped: list[Path]) -> tuple[_Names, _Names]:
    """The user may give the folder that holds both, or that of the masks."""
    folder = builder.path.resolve()
    inside = _pictures(folder, skipped)
    marked = {path: name for path, name in inside.items() if name.is_mask}
    if builder.images:
        homes = [builder.images.resolve()]
    elif len(marked) in (0, len(inside)) and _name(Path(folder.name)).is_mask:
        homes = [path for path in folder.parent.glob("*/") if _IMAGE_WORD.fullmatch(path.name.lower())]
    else:
        homes = [folder]
    images = {
        path: name for home in homes for path, name in _pictures(home, skipped).items() if not name.is_mask
    }
    return images, marked or {path: name for path, name in inside.items() if path not in images}


def _labelled(
    sample: Sample, by_value: dict[int, Mask], meaning: Meaning, size_hw: tuple[int, int]
) -> Sample:
    instances = []
    for value, mask in sorted(by_value.items()):
        name = meaning.name(value)
        if name == IGNORE:
            if unknown := _without_borders(mask):
                known = (sample.labelled_area or Mask.filled(Window.whole(size_hw))) - unknown
                sample = replace(sample, partial=True, labelled_area=known or None)
        elif name:
            instances += [
                Instance(name, part) for part in (patches(mask) if value in meaning.names else [mask])
            ]
    return replace(sample, instances=tuple(instances))


def _without_borders(ignored: Mask) -> Mask:
    """A thin line round each object hides nothing, and is background."""
    square = np.ones((_THICKEST_BORDER_PX,) * 2, np.uint8)
    thick = cv2.morphologyEx(ignored.crop().view(np.uint8), cv2.MORPH_OPEN, square, borderValue=0)
    return Mask.from_array(thick, ignored.box_xyxy[:2])


def _pictures(folder: Path, skipped: list[Path]) -> _Names:
    files = [
        path
        for path in (find_files(folder) if folder.is_dir() else [folder])
        if path.suffix.lower() in (*IMAGE_SUFFIXES, ".gif") and not any(map(path.is_relative_to, skipped))
    ]
    top = os.path.commonpath([path.parent for path in files] or [folder])
    return {path: _name(path.relative_to(top)) for path in files}


def _name(relative: Path) -> _Name:
    parts, is_mask = [], False
    for part in (*relative.parts[:-1], relative.stem):
        words = re.findall(
            r"[^\W\d_]+|\d+", re.sub(r"ground.truth", "gt", folded(part)).replace("annot", " annot")
        )
        if any(map(_MASK_WORD.fullmatch, words)):
            is_mask = True
        elif part != relative.stem and _IMAGE_WORD.fullmatch(" ".join(words)):  # as in segmentation/images/
            is_mask = False
        rest = (word for word in words if not (_MASK_WORD.fullmatch(word) or _IMAGE_WORD.fullmatch(word)))
        parts.append(" ".join(word for word in rest if f".{word}" not in IMAGE_SUFFIXES))  # as in a.jpg.png
    return _Name(tuple(filter(None, parts[:-1])), parts[-1], is_mask)
