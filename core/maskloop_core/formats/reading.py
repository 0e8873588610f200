"""Finding the labels in a file or folder, and reading one dataset or several."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypedDict, Unpack

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats import (
    coco,
    cvat,
    isat,
    labelme,
    manifest,
    mask_folders,
    studio_json,
    supervisely,
    via,
    voc,
    yolo,
)
from maskloop_core.formats.builder import MISSING_IMAGE, DatasetBuilder
from maskloop_core.formats.label_files import MALFORMED, describe, scratch_folder
from maskloop_core.formats.locating import ImageNotFoundError, StrayLayerError
from maskloop_core.formats.recognising import LAYER_SUFFIXES, READABLE, Format, format_of, what_it_seems
from maskloop_core.geo.bands import Bands
from maskloop_core.images import find_files, read_size_hw
from maskloop_core.images.gathering import find_media, is_media, with_frames
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes, collected_or_logged
from maskloop_core.progress import Progress, silent

_ROOT_DEPTH = 3  # how far below the given folder a YOLO or VOC dataset may start
# Where a folder holds several kinds of label file, the first counts: the others are often made from it.
_LABEL_SUFFIXES = ((".json",), (".xml",), LAYER_SUFFIXES)
_WHERE_IMAGES_GO = "Put the images beside the labels, or give their folder as --images."


class NoLabelsError(MaskloopError):
    """A folder holds nothing that looks like labels, good or bad."""


class ReadingOptions(TypedDict, total=False):
    """What the user may have to say for a dataset to be read. Each is an option of the same name."""

    images: Path | None  # the images' folder, or a layer's raster, if they are not with the labels
    class_field: str | None  # the field of a GIS layer or a VIA file that holds the class
    masks: str | None  # what the values of mask images mean
    bands: Bands


def read_dataset(
    path: Path,
    *,
    with_predictions: bool = False,
    notes: Notes | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Dataset:
    """Read a file or folder in any supported format.

    `with_predictions` also takes the predictions of Label Studio tasks that nobody has submitted.
    What had to be left out goes to `notes`, or else to the log. If that is everything, it is an error.
    """
    images, bands = options.get("images"), options.get("bands", ())
    for given in filter(None, (path, images)):
        if not given.exists():
            raise MaskloopError(f"{given} does not exist.")
    with collected_or_logged(notes) as notes:
        builder = DatasetBuilder(
            path, images, options.get("class_field"), options.get("masks"), with_predictions, notes, progress
        )
        try:
            dataset = _read_folder(builder, path) if path.is_dir() else _read_file(builder, path)
        except MALFORMED as error:
            raise MaskloopError(f"{path} is malformed: {describe(error)}.") from error
        if not dataset.samples:
            missing = any(MISSING_IMAGE in remark for remark in notes.subjects)
            hint = [_WHERE_IMAGES_GO] if missing else []
            raise (ImageNotFoundError if missing else MaskloopError)(
                " ".join([f"{path} has no labelled image to read.", *notes.sentences(), *hint])
            )
        return replace(dataset, samples=tuple(replace(sample, bands=bands) for sample in dataset.samples))


def read_datasets(
    paths: Iterable[Path],
    *,
    notes: Notes | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Dataset:
    datasets = [read_dataset(path, notes=notes, progress=progress, **options) for path in paths]
    return merge_datasets(datasets, notes=notes)


def read_labels_or_images(
    path: Path, notes: Notes, progress: Progress = silent, **options: Unpack[ReadingOptions]
) -> Dataset:
    """Read a dataset with its predictions, or else images and videos, about which nothing is known yet."""
    if not (path.is_file() and is_media(path)):
        try:
            return read_dataset(path, with_predictions=True, notes=notes, progress=progress, **options)
        except NoLabelsError:
            if not find_media(path, Notes()):
                raise
    names, samples, bands = UniqueNames(), [], options.get("bands", ())
    for file, image in with_frames(find_media(path, notes), scratch_folder(), notes, progress):
        try:
            size_hw, group = read_size_hw(image), None if image == file else file.stem
            samples.append(
                Sample(names.claim(image.name), image, size_hw, partial=True, group=group, bands=bands)
            )
        except UnreadableImageError as error:
            notes.left_out("unreadable image", error)
    return Dataset((), tuple(samples))


def merge_datasets(datasets: Sequence[Dataset], *, notes: Notes | None = None) -> Dataset:
    """Join classes by name. An image that several label keeps its best labels, and the first of equals."""

    def doubt(sample: Sample) -> tuple[bool, bool]:
        return not sample.reviewed, sample.partial

    by_image: dict[Path, Sample] = {}
    with collected_or_logged(notes) as notes:
        for sample in (sample for dataset in datasets for sample in dataset.samples):
            if earlier := by_image.get(image := sample.path.resolve()):
                notes.left_out("second set of labels for one image", sample.name)
                sample = replace(min(earlier, sample, key=doubt), split=earlier.split or sample.split)
            by_image[image] = sample
    names = UniqueNames()
    return Dataset(
        tuple(dict.fromkeys(name for dataset in datasets for name in dataset.classes)),
        tuple(replace(sample, name=names.claim(sample.name)) for sample in by_image.values()),
    )


def _read_file(builder: DatasetBuilder, file: Path) -> Dataset:
    if file.name == supervisely.META:
        return _read_folder(replace(builder, path=file.parent), file.parent)
    if format := format_of(file):
        return _READERS[format](builder, [file])
    is_yaml = file.suffix.lower() in (".yaml", ".yml")
    if file.name in yolo.NAME_LISTS or (is_yaml and "names" in yolo.load_settings(file)):
        return _read_root(builder, file)
    raise MaskloopError(f"{file} seems to be {what_it_seems(file)}. {READABLE}")


def _read_folder(builder: DatasetBuilder, folder: Path) -> Dataset:
    """Read the labels nearest the top. Those further down are most often conversions of them."""
    everything = find_files(folder)
    outputs = [file.parent for file in everything if file.name == manifest.NAME and file.parent != folder]
    files = [
        file
        for file in everything
        if any(file.suffix.lower() in suffixes for suffixes in _LABEL_SUFFIXES)
        and file.name not in (manifest.NAME, supervisely.META)
        and not any(map(file.is_relative_to, outputs))
    ]
    level, above = {folder}, set[Path]()
    for _ in range(_ROOT_DEPTH + 1):
        if roots := [root for candidate in sorted(level) if (root := _root_in(candidate))]:
            if any(_holds_labels(file) for file in files if file.parent in above):
                break
            return _read_root(builder, _only(roots, folder))
        above |= level
        level = {child for parent in level for child in parent.glob("[!.]*/")} - set(outputs)

    faults, hints = Notes(), []
    for suffixes in _LABEL_SUFFIXES:
        if by_format := _by_format([file for file in files if file.suffix.lower() in suffixes], faults):
            builder.notes.subjects.update(faults.subjects)
            try:
                return _read_files(builder, folder, by_format)
            except StrayLayerError as error:
                hints.append(str(error))
    if (pairs := mask_folders.find_pairs(builder, outputs)).masks:
        builder.notes.subjects.update(faults.subjects)
        return mask_folders.read(builder, pairs)
    if outputs:
        return _read_folder(builder, _only(outputs, folder))
    if faults.subjects:
        raise MaskloopError(
            " ".join([f"The labels in {folder} cannot be read.", *faults.sentences(), READABLE])
        )
    tables = (file for file in everything if file.suffix.lower() in (".csv", ".txt", ".zip"))
    hints += [f"{file.name} seems to be {what_it_seems(file)}." for file in islice(tables, 1)]
    raise NoLabelsError(" ".join([f"{folder} holds no labels that can be read.", *hints, READABLE]))


def _only(datasets: list[Path], folder: Path) -> Path:
    if len(datasets) > 1:
        raise MaskloopError(
            f"{folder} holds several datasets; give one, such as {datasets[0]} or {datasets[1]}."
        )
    return datasets[0]


def _root_in(folder: Path) -> Path | None:
    """Return the folder if it is a VOC dataset, or the file that describes it if it is a YOLO one."""
    return folder if voc.is_root(folder) else yolo.find_description(folder)


def _holds_labels(file: Path) -> bool:
    with suppress(MaskloopError):
        return format_of(file) not in (None, Format.GIS)
    return False


def _read_root(builder: DatasetBuilder, root: Path) -> Dataset:
    if root.is_dir():
        return manifest.with_manifest(voc.read(builder, root), root.resolve().parent.parent)
    return manifest.with_manifest(yolo.read(builder, root), root.parent)


def _by_format(files: list[Path], faults: Notes) -> dict[Format, list[Path]]:
    by_format = defaultdict(list)
    for file in files:
        try:
            if format := format_of(file):
                by_format[format].append(file)
            elif file.suffix.lower() == ".json":  # cameras and GIS programs leave XML beside images
                faults.left_out(f"what seems to be {what_it_seems(file)}", file.name)
        except MaskloopError as error:
            faults.left_out("unusable labels", error)
    if len(by_format) > 1:
        by_format.pop(Format.GIS, None)
    return by_format


def _read_files(builder: DatasetBuilder, folder: Path, by_format: dict[Format, list[Path]]) -> Dataset:
    (format, files), *others = by_format.items()
    if others:
        raise MaskloopError(
            f"{folder} mixes formats, as in {files[0]} and {others[0][1][0]}; give one of them."
        )
    if format is Format.COCO:  # COCO's own folder has captions and keypoints for the same images
        files = [file for file in files if file.name.startswith("instances_")] or files
    return _READERS[format](builder, files)


def _read_layers(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    from maskloop_core.formats import gis  # GDAL takes a while to load

    return gis.read(builder, files)


_READERS: dict[Format, Callable[[DatasetBuilder, Sequence[Path]], Dataset]] = {
    Format.COCO: coco.read,
    Format.LABEL_STUDIO: studio_json.read,
    Format.LABELME: labelme.read,
    Format.VIA: via.read,
    Format.SUPERVISELY: supervisely.read,
    Format.ISAT: isat.read,
    Format.CVAT: cvat.read,
    Format.VOC_BOXES: voc.read_box_files,
    Format.GIS: _read_layers,
}
