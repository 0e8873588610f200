"""Images with a mask each, paired by name, as in `images/a.jpg` and `masks/a_mask.png`."""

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
    Meaning,
    meaning_of_legend,
    obvious_meaning,
    parse_meaning,
    read_mask_values,
)
from maskloop_core.formats.voc_masks import BACKGROUND_NAMES, read_legend
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import IMAGE_SUFFIXES, find_files, read_size_hw
from maskloop_core.names import folded, split_named_by

_MASK_WORD = re.compile(
    r"(mask|label|labelid|lbl|annotation|annot|ann|gt|groundtruth|seg|segmentation|semantic|instance|inst)s?"
)
_IMAGE_WORD = re.compile(r"(image|img|rgb|photo|original|raw|jpegimage)s?")
_THICKEST_BORDER_PX = 15


class _Name(NamedTuple):
    """A file's path, without the words that tell an image from its mask."""

    folders: tuple[str, ...]
    stem: str
    kind: str  # the words that make it a mask, if any


def find_pairs(
    builder: DatasetBuilder, skipped: Sequence[Path]
) -> tuple[dict[Path, Path], list[tuple[str, Path]]]:
    """Return the mask of each image, and the files without a partner, each with the reason."""
    folder = builder.path.resolve()
    is_mask_folder = bool(_name(Path(folder.name, "x")).kind)
    outputs = [path.resolve() for path in skipped]
    files = {
        path: name for path, name in _pictures(folder).items() if not any(map(path.is_relative_to, outputs))
    }
    if builder.images:
        images = _pictures(builder.images.resolve())
        masks = {path: name for path, name in files.items() if path not in images or name.kind}
        if any(name.kind for name in masks.values()):
            masks = {path: name for path, name in masks.items() if name.kind}
    else:
        masks = {path: name for path, name in files.items() if name.kind}
        images = files
        if is_mask_folder and all(name.kind for name in files.values()) == bool(masks):
            beside = (path for path in folder.parent.iterdir() if _IMAGE_WORD.fullmatch(path.name.lower()))
            masks, images = files, {k: v for path in beside for k, v in _pictures(path).items()}
    images = {path: name for path, name in images.items() if not name.kind and path not in masks}

    by_stem = defaultdict(list)
    for path, name in images.items():
        by_stem[name.stem].append(path)
    pairs: dict[Path, Path] = {}
    strays = []
    for mask, name in masks.items():
        namesakes = by_stem[name.stem]
        alike = [path for path in namesakes if images[path].folders == name.folders] or namesakes
        if len(alike) != 1:
            strays.append(("mask that fits several images" if alike else MISSING_IMAGE, mask))
        elif (other := pairs.setdefault(alike[0], mask)) != mask:
            raise MaskloopError(
                f"{alike[0].name} has two masks, {other} and {mask}; give the folder of the masks to read, "
                "and that of the images as --images."
            )
    return pairs, strays + [("not labelled", path) for path in images if path not in pairs]


def read(builder: DatasetBuilder, pairs: dict[Path, Path]) -> Dataset:
    first = next(iter(pairs.values()))
    meaning = _stated_meaning(builder, first)
    masks = {}
    for image in builder.each(list(pairs)):
        with builder.one_image(pairs[image].name):
            masks[image] = read_mask_values(pairs[image], meaning)
    if not masks:
        return builder.dataset()
    if meaning is None:
        is_named_so = re.search(
            r"(?<![a-z])inst(ance)?s?(?![a-z])", f"{first.parent.name} {first.stem}".lower()
        )
        by_values = [by_value for by_value, _ in masks.values()]
        meaning = parse_meaning("instances") if is_named_so else obvious_meaning(by_values, first.parent)
        builder.notes.add("Masks were read as follows, which --masks can change", meaning.spelled())
    for image, (by_value, drawn_hw) in masks.items():
        with builder.one_image(pairs[image].name):
            split = split_named_by(" ".join(_name(pairs[image].relative_to(builder.path.resolve())).folders))
            sample = Sample(image.name, image, read_size_hw(image), split=split)
            builder.add(fitted(_labelled(sample, by_value, meaning, drawn_hw), drawn_hw))
    named = (name for _, name in sorted(meaning.names.items()))
    return builder.dataset(name for name in named if name.lower() not in (IGNORE, *BACKGROUND_NAMES))


def _stated_meaning(builder: DatasetBuilder, mask: Path) -> Meaning | None:
    if builder.masks:
        return parse_meaning(builder.masks)
    legend = read_legend([mask.parent, mask.parent.parent, builder.path], builder.notes)
    return meaning_of_legend(legend) if legend and legend.names else None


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


def _pictures(folder: Path) -> dict[Path, _Name]:
    files = find_files(folder) if folder.is_dir() else [folder]
    return {
        path: _name(path.relative_to(folder) if path != folder else Path(path.name))
        for path in files
        if path.suffix.lower() in (*IMAGE_SUFFIXES, ".gif")
    }


def _name(relative: Path) -> _Name:
    kinds: list[str] = []

    def bare(text: str) -> str:
        words = re.findall(r"[^\W_]+", re.sub(r"ground.truth", "groundtruth", folded(text)))
        kinds.extend(word for word in words if _MASK_WORD.fullmatch(word))
        rest = (word for word in words if not (_MASK_WORD.fullmatch(word) or _IMAGE_WORD.fullmatch(word)))
        return " ".join(word for word in rest if f".{word}" not in IMAGE_SUFFIXES)  # as in a.jpg.png

    folders = tuple(split_named_by(part) or part for part in map(bare, relative.parts[:-1]) if part)
    return _Name(folders, bare(relative.stem), " ".join(kinds))
