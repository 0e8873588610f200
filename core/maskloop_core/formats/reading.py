"""Recognising a dataset by its content, and reading one or several."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import coco, labelme, manifest, studio_json, voc, yolo
from maskloop_core.formats.source import MALFORMED, MISSING_IMAGE, Source, describe, load_json
from maskloop_core.geo.bands import Bands
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes, collected_or_logged
from maskloop_core.progress import Progress, silent

JsonReader = Callable[[Source, Sequence[Path]], Dataset]

_KNOWN = "COCO, YOLO, Pascal VOC, LabelMe or Label Studio JSON"
_WHERE_IMAGES_GO = "Put the images beside the labels. `convert`, `import` and `autolabel` also take --images."
_ROOT_DEPTH = 3  # how far below the given folder a YOLO or VOC dataset may start


class NoLabelsError(MaskloopError):
    """A folder holds nothing that looks like labels, good or bad."""


def read_dataset(
    path: Path,
    *,
    images: Path | None = None,
    with_predictions: bool = False,
    bands: Bands = (),
    notes: Notes | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Read a file or folder in any supported format. `images` is their folder, if it is somewhere else.

    `with_predictions` also takes the predictions of Label Studio tasks that nobody has submitted.
    What had to be left out goes to `notes`, or else to the log. If that is everything, it is an error.
    """
    for given in filter(None, (path, images)):
        if not given.exists():
            raise MaskloopError(f"{given} does not exist.")
    with collected_or_logged(notes) as notes:
        source = Source(path, images, with_predictions, notes, progress)
        try:
            dataset = _read_folder(source, path) if path.is_dir() else _read_file(source, path)
        except MALFORMED as error:
            raise MaskloopError(f"{path} is malformed: {describe(error)}.") from error
        if not dataset.samples:
            missing = any(MISSING_IMAGE in remark for remark in notes.subjects)
            hint = [_WHERE_IMAGES_GO] if missing else []
            raise MaskloopError(
                " ".join([f"{path} has no labelled image to read.", *notes.sentences(), *hint])
            )
        return replace(dataset, samples=tuple(replace(sample, bands=bands) for sample in dataset.samples))


def read_datasets(
    paths: Iterable[Path], *, bands: Bands = (), notes: Notes | None = None, progress: Progress = silent
) -> Dataset:
    datasets = [read_dataset(path, bands=bands, notes=notes, progress=progress) for path in paths]
    return merge_datasets(datasets, notes=notes)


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


def _read_file(source: Source, file: Path) -> Dataset:
    if _opening(file) in (b"[", b"{"):
        if reader := _json_reader(file):
            return reader(source, [file])
    elif file.name == "classes.txt" or "names" in yolo.load_settings(file):
        return _read_root(source, file)
    raise MaskloopError(f"{file} is not {_KNOWN}.")


def _read_folder(source: Source, folder: Path) -> Dataset:
    """Read the labels nearest the top. Those further down are most often conversions of them."""
    outputs = sorted(file.parent for file in folder.glob(f"[!.]*/**/{manifest.NAME}"))
    json_files = [
        file
        for file in sorted(folder.rglob("*.[jJ][sS][oO][nN]"))
        if file.name != manifest.NAME
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not any(map(file.is_relative_to, outputs))
    ]
    level, above = {folder}, set[Path]()
    for _ in range(_ROOT_DEPTH + 1):
        if roots := [root for candidate in sorted(level) if (root := _root_in(candidate))]:
            if any(_holds_labels(file) for file in json_files if file.parent in above):
                break
            return _read_root(source, _only(roots, folder))
        above |= level
        level = {child for parent in level for child in parent.glob("[!.]*/")} - set(outputs)
    if outputs and not any(map(_holds_labels, json_files)):
        return _read_folder(source, _only(outputs, folder))
    return _read_json_files(source, folder, json_files)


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
        return _json_reader(file) is not None
    return False


def _read_root(source: Source, root: Path) -> Dataset:
    if root.is_dir():
        return manifest.with_manifest(voc.read(source, root), root.resolve().parent.parent)
    return manifest.with_manifest(yolo.read(source, root), root.parent)


def _read_json_files(source: Source, folder: Path, json_files: list[Path]) -> Dataset:
    files_by_reader = defaultdict(list)
    for file in json_files:
        try:
            if reader := _json_reader(file):
                files_by_reader[reader].append(file)
            else:
                source.notes.left_out("JSON file of no known format", file.name)
        except MaskloopError as error:
            source.notes.left_out("unusable labels", error)
    if not files_by_reader:
        causes = source.notes.sentences()
        raise (MaskloopError if causes else NoLabelsError)(
            " ".join([f"{folder} holds no {_KNOWN}.", *causes])
        )
    (reader, files), *others = files_by_reader.items()
    if others:
        raise MaskloopError(
            f"{folder} mixes formats, as in {files[0]} and {others[0][1][0]}; give one of them."
        )
    if reader is coco.read:  # COCO's own folder has captions and keypoints for the same images
        files = [file for file in files if file.name.startswith("instances_")] or files
    return reader(source, files)


def _opening(file: Path) -> bytes:
    with file.open("rb") as stream:
        return re.sub(rb"[\s\0\xef\xbb\xbf\xfe\xff]", b"", stream.read(4096))[:1]


def _json_reader(file: Path) -> JsonReader | None:
    if _opening(file) == b"[":
        first = next(studio_json.records(file), None)
        if isinstance(first, dict) and "image_id" in first:
            raise MaskloopError(
                f"{file} is a COCO results list, which names no images; give an instances file."
            )
        return studio_json.read if studio_json.is_task(first) else None
    document = load_json(file)
    keys = document.keys() if isinstance(document, dict) else set()
    if "shapes" in keys:
        return labelme.read
    return coco.read if {"images", "categories"} <= keys else None
