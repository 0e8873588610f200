"""Ultralytics YOLO: a text file for each image, a row for each object, in fractions of the image's size."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import MISSING_IMAGE, DatasetBuilder
from maskloop_core.formats.image_files import place_image
from maskloop_core.formats.label_files import describe, read_lines
from maskloop_core.formats.manifest import NAME as MANIFEST
from maskloop_core.formats.yolo_rows import Rows, read_instances, survey_rows
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.polygons import Ring, mask_to_ring
from maskloop_core.images import IMAGE_SUFFIXES, find_images, read_size_hw
from maskloop_core.names import folded, reference_path, split_named_by, split_of_folder
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

MAX_SETTINGS_BYTES = 1_000_000
NAME_LISTS = ("classes.txt", "obj.names")  # what labelling tools write instead of a data.yaml
# Ultralytics truncates coordinates and fills the outline too. A ring this far inside the pixel edges gives
# the true mask that way as well as by pixel centres.
_INSET_PX = 0.1
_EXACT_UP_TO_THICKNESS_PX = 200


def load_settings(path: Path) -> dict[str, Any]:
    """Read data.yaml with every value as text, so that a class named `no` or `01` stays that."""
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise MaskloopError(f"{path} has over {MAX_SETTINGS_BYTES:,} bytes, too many for a data.yaml.")
    try:
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (RecursionError, yaml.YAMLError) as error:
        raise MaskloopError(f"{path} is not valid YAML in UTF-8 ({describe(error)}).") from error
    return settings if isinstance(settings, dict) else {}


def find_description(folder: Path) -> Path | None:
    """Return the folder's data.yaml under any name, or a list of names that has label files with it."""
    for file in sorted(folder.glob("[!.]*.y*ml"), key=lambda file: (file.stem != "data", file)):
        try:
            settings = load_settings(file)
        except MaskloopError:
            if file.stem in ("data", "dataset"):
                raise
            continue  # some other program's
        if "names" in settings and any(map(split_named_by, settings)):
            return file
    if (listing := folder / "obj.names").is_file():
        return listing
    if not (listing := folder / "classes.txt").is_file():
        return None
    beside = (path.with_suffix(".txt") for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return listing if any(folder.glob("labels/**/*.txt")) or any(map(Path.is_file, beside)) else None


def read(builder: DatasetBuilder, description: Path) -> Dataset:
    """Read the dataset of a data.yaml, or of a plain list of names."""
    root = description.absolute().parent
    is_for_training = description.name not in NAME_LISTS
    if not is_for_training:
        classes = dict(enumerate(filter(None, read_lines(description))))
        splits = {path: _split_of(path.relative_to(root)) for path in find_images(root)}
    else:
        settings = load_settings(description)
        classes, splits = _classes(settings, description), _listed_images(builder, settings, root)

    label_files = {image: _label_file(image) for image in splits}
    if builder.images and not is_for_training:  # CVAT leaves the images out unless it is asked for them
        apart = _images_apart(root, builder.images)
        label_files, splits = (
            apart,
            {image: _split_of(file.relative_to(root)) for image, file in apart.items()},
        )
    if not splits and not is_for_training:
        builder.notes.left_out(MISSING_IMAGE, f"every one of {root}")
    on_disk = {
        folded(str(file)): file
        for folder in sorted({file.parent for file in label_files.values()})
        for file in sorted(folder.glob("*.[tT][xX][tT]"))
        if file.name not in NAME_LISTS and not file.name.startswith(".")
    }
    expected = {folded(str(file)) for file in label_files.values()}
    if expected and expected.isdisjoint(on_disk):
        if any(root.glob("*/labelTxt")):
            raise MaskloopError(f"{root} seems to hold DOTA's turned boxes; export it as YOLOv8 OBB instead.")
        raise MaskloopError(
            f"{root} has no label file for any image; YOLO keeps them in labels/, beside images/."
        )
    # We write outlines only, even of objects that are rectangles.
    rows = Rows.POLYGONS if (root / MANIFEST).is_file() else survey_rows(on_disk.values(), description)
    labelled_folders = {file.parent for file in on_disk.values()}
    for key in sorted(on_disk.keys() - expected):
        builder.notes.left_out("label file without a listed image", on_disk[key].name)
    for image in builder.each(list(splits)):
        file = on_disk.get(folded(str(label_files[image])))
        folder = label_files[image].parent
        # To a trainer, an image without a label file is background. To a labelling tool, it is still to do.
        among_labelled = folder in labelled_folders or (folder != image.parent and folder.is_dir())
        if not file and not (is_for_training and among_labelled):
            builder.notes.left_out("not labelled", image.name)
            continue
        with builder.one_image(label_files[image].name):
            size_hw = read_size_hw(image)
            instances = tuple(read_instances(file, classes, size_hw, rows)) if file else ()
            builder.add(Sample(image.name, image, size_hw, instances, split=splits[image]))
            if not file:
                builder.notes.add("Read as background, having no label file", image.name)
    for name, uses in Counter(classes.values()).items():
        if uses > 1:
            builder.notes.add("Several ids have one name, and are now one class", name)
    return builder.dataset(classes.values())


def write(dataset: Dataset, folder: Path, notes: Notes, progress: Progress) -> Dataset:
    class_ids = {name: index for index, name in enumerate(dataset.classes)}
    present = {sample.split for sample in dataset.samples}
    splits = [split.value for split in Split if split is not Split.TEST or split in present]
    for split in splits:
        (folder / "images" / split).mkdir(parents=True)
        (folder / "labels" / split).mkdir(parents=True)
    for done, sample in enumerate(dataset.samples):
        progress("Writing images and labels", done, len(dataset.samples))
        place_image(sample.path, folder / f"images/{sample.split}" / sample.name, sample.bands)
        rows = (
            _row(class_ids[instance.label], instance.mask, sample.size_hw) for instance in sample.instances
        )
        (folder / f"labels/{sample.split}" / sample.name).with_suffix(".txt").write_text("".join(rows))

    # Without a `path`, Ultralytics starts from this file's folder, wherever that has been moved.
    settings = {split: f"images/{split}" for split in splits} | {"names": dict(enumerate(dataset.classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(settings, allow_unicode=True, sort_keys=False), "utf-8")
    return dataset


def _row(class_id: int, mask: Mask, size_hw: tuple[int, int]) -> str:
    ring = _outline(mask) / size_hw[::-1]
    decimals = math.ceil(math.log10(max(size_hw) / _INSET_PX))
    return f"{class_id}{f' %.{decimals}f' * ring.size}\n" % tuple(ring.ravel().tolist())


def _outline(mask: Mask) -> Ring:
    """Follow every pixel, unless the object is so stout that a pixel either way is under 1% of it."""
    ring = mask_to_ring(mask, inset_px=_INSET_PX)
    if mask.area > _EXACT_UP_TO_THICKNESS_PX**2 / 2:
        perimeter_px = np.abs(np.diff(ring, axis=0)).sum()
        if 4 * mask.area / perimeter_px > _EXACT_UP_TO_THICKNESS_PX:
            return mask_to_ring(mask, tolerance_px=0.7)
    return ring


def _classes(settings: dict[str, Any], file: Path) -> dict[int, str]:
    names = settings.get("names")
    if "kpt_shape" in settings:
        raise MaskloopError(f"{file} describes keypoints; give a segmentation or detection dataset.")
    by_id = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(by_id, dict) or not all(
        str(key).isdecimal() and isinstance(name, str) for key, name in by_id.items()
    ):
        raise MaskloopError(f"{file} has no list of class names under `names`; add one.")
    return dict(sorted((int(key), name) for key, name in by_id.items()))


def _listed_images(builder: DatasetBuilder, settings: dict[str, Any], root: Path) -> dict[Path, Split | None]:
    splits: dict[Path, Split | None] = {}
    for key, entries in settings.items():
        if not (split := split_named_by(key)):
            continue
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            found = _locate(f"{settings.get('path', '')}/{entry}".lstrip("/"), root) or _locate(
                entry, root, True
            )
            if found is None:
                builder.notes.left_out("split whose images are not found", f"{key}: {entry}")
                continue
            for image in find_images(found) if found.is_dir() else _images_in_list(builder, found, root):
                if splits.setdefault(image, split) is not split:
                    builder.notes.add("Listed in two splits, and kept in the first", image.name)
    return splits


def _images_in_list(builder: DatasetBuilder, listing: Path, root: Path) -> Iterator[Path]:
    for line in filter(None, read_lines(listing)):
        if image := _locate(line, listing.parent) or _locate(line, root, True):
            yield image
        else:
            builder.notes.left_out(MISSING_IMAGE, line)


def _locate(entry: str, root: Path, as_written: bool = False) -> Path | None:
    """Find the longest end of a path under `root`, since its beginning may name another machine's folders."""
    path = reference_path(entry)
    parts = [part for part in path.parts if part not in ("/", "..")]
    # A bare `images` is every split's ending, so it counts only if that is all the entry says.
    shortest = 2 if parts[-1:] == ["images"] and any(map(split_named_by, parts[-2:])) else 1
    tails = [root.joinpath(*parts[start:]) for start in range(len(parts) - shortest + 1)]
    return next((tail for tail in [*tails, *([root / path] if as_written else [])] if tail.exists()), None)


def _split_of(relative: Path) -> Split | None:
    folders = (part.removeprefix("obj_").removesuffix("_data") for part in relative.parts[:-1])  # CVAT's
    return next(filter(None, map(split_of_folder, folders)), None)


def _images_apart(root: Path, images: Path) -> dict[Path, Path]:
    """Pair images with label files by name alone, unless that is shared."""
    files = sorted(root.rglob("[!.]*.[tT][xX][tT]"))
    found = find_images(images)
    uses = Counter(folded(path.stem) for path in [*files, *found])
    by_stem = {folded(file.stem): file for file in files}
    return {
        image: by_stem[stem] if stem in by_stem and uses[stem] == 2 else _label_file(root / image.name)
        for image in found
        if (stem := folded(image.stem))
    }


def _label_file(image: Path) -> Path:
    """Swap the last `images` in the path for `labels`; without one, the labels lie beside the image."""
    for folder in (folder for folder in image.parents if folder.name.lower() == "images"):
        for labels in filter(Path.is_dir, map(folder.with_name, ("labels", "Annotations"))):
            return (labels / image.relative_to(folder)).with_suffix(".txt")
    return image.with_suffix(".txt")
