"""COCO instances.

Our files add `split`, `group`, `partial` and `labelled_area` to images, `provenance` to annotations and,
as CVAT's do, `attributes`.
"""

import json
import operator
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TextIO

from maskloop_core.dataset import Dataset, Instance, Provenance, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged
from maskloop_core.formats.builder import DatasetBuilder
from maskloop_core.formats.coco_rle import coco_rle_to_mask, mask_to_coco_rle
from maskloop_core.formats.drawing import attributes_of
from maskloop_core.formats.fitting import declared_size_hw, fitted
from maskloop_core.formats.image_files import place_image
from maskloop_core.formats.label_files import load_json
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window
from maskloop_core.geometry.polygons import box_to_ring, ring_to_mask
from maskloop_core.geometry.rescaling import rescaled
from maskloop_core.images import read_size_hw
from maskloop_core.names import class_name, split_named_by, split_of_folder
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent

Entry = dict[str, Any]

_CVAT_DEFAULTS = (("occluded", False), ("rotation", 0))  # which it gives every object


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    classes: list[str] = []
    for file in files:
        classes += _read_file(builder, file)
    return builder.dataset(classes)


def write(dataset: Dataset, folder: Path, notes: Notes, progress: Progress) -> Dataset:
    for done, sample in enumerate(dataset.samples):
        progress("Writing images", done, len(dataset.samples))
        place_image(sample.path, folder / "images" / sample.name, sample.bands)
    for split in Split:
        if samples := tuple(sample for sample in dataset.samples if sample.split is split):
            part = Dataset(dataset.classes, samples)
            _write_file(part, folder / f"{split}.json", lambda sample: sample.name, progress)
    return dataset


def write_coco_file(dataset: Dataset, path: Path) -> None:
    """Write one file that refers to the images where they are."""

    def file_name(sample: Sample) -> str:
        image = sample.path.parent.resolve() / sample.path.name
        return Path(os.path.relpath(image, path.parent.resolve())).as_posix()

    with staged(path) as aside:
        _write_file(dataset, aside, file_name, silent)


def _read_file(builder: DatasetBuilder, file: Path) -> list[str]:
    coco = load_json(file)
    categories = sorted(coco["categories"], key=lambda category: int(category["id"]))
    names = {int(category["id"]): class_name(category["name"]) for category in categories}
    by_image = defaultdict(list)
    for annotation in coco.get("annotations", ()):
        by_image[str(annotation["image_id"])].append(annotation)
    image_ids = {str(image["id"]) for image in coco["images"]}
    if len(image_ids) < len(coco["images"]):
        raise MaskloopError(f"{file} gives two images the same id; number them apart.")
    for image_id in sorted(by_image.keys() - image_ids):
        builder.notes.left_out("annotations of an image that the file does not list", f"image id {image_id}")

    finder = builder.finder(file.parent)
    file_split = split_named_by(file.stem) or builder.split_by_folder(file)
    if file.name == "_annotations.coco.json":  # Roboflow's, whose folder names the split
        file_split = split_of_folder(file.absolute().parent.name)
    provenances = {_provenance(annotation) for annotation in coco.get("annotations", ())}
    for image in builder.each(coco["images"]):
        with builder.one_image(image.get("file_name")):
            path = finder.find(image["file_name"], near=file)
            size_hw = read_size_hw(path)
            drawn_hw = declared_size_hw(image.get("height"), image.get("width"), size_hw)
            annotations, area = by_image[str(image["id"])], image.get("labelled_area")
            # Where a model found nothing, nobody has said that there is nothing.
            is_unseen = not annotations and provenances == {Provenance.MODEL}
            sample = Sample(
                path.name,
                path,
                size_hw,
                tuple(_instance(annotation, names, drawn_hw) for annotation in annotations),
                partial=bool(image.get("partial") or area or is_unseen),
                labelled_area=_mask(area, drawn_hw) if area else None,
                split=split_named_by(str(image.get("split"))) or file_split,
                group=None if image.get("group") is None else str(image["group"]),
            )
            builder.add(fitted(sample, drawn_hw))
            if any(annotation.get("iscrowd") in (1, "1") for annotation in annotations):
                builder.notes.add("Each iscrowd region was read as one object", path.name)
    if "annotations" not in coco:
        raise MaskloopError(f"{file} lists images but no annotations; give a COCO instances file.")

    # Roboflow adds a parent category, and other tools a background, that no object belongs to.
    used = {str(annotation.get("category_id")) for group in by_image.values() for annotation in group}
    parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
    placeholders = {*parents, "_background_", "__background__"}
    return [name for key, name in names.items() if str(key) in used or name not in placeholders]


def _provenance(annotation: Entry) -> Provenance:
    if annotation.get("provenance") in list(Provenance):
        return Provenance(annotation["provenance"])
    return Provenance.DRAWN if annotation.get("score") is None else Provenance.MODEL


def _instance(annotation: Entry, names: dict[int, str], size_hw: tuple[int, int]) -> Instance:
    if "segments_info" in annotation:
        raise MaskloopError("these are panoptic labels; give COCO instances")
    label = names.get(int(annotation["category_id"]))
    if label is None:
        raise MaskloopError(f"category {annotation['category_id']} is not among the categories")
    score = None if annotation.get("score") is None else float(annotation["score"])
    segmentation = annotation.get("segmentation")
    if box_only := not segmentation or segmentation == [[]]:
        x, y, width, height = map(float, annotation["bbox"])
        mask = ring_to_mask(box_to_ring(x, y, x + width, y + height), size_hw)
    else:
        mask = _mask(segmentation, size_hw)
    fields = annotation.get("attributes")
    stated = attributes_of(fields) if isinstance(fields, dict) else ()
    attributes = tuple(attribute for attribute in stated if attribute not in _CVAT_DEFAULTS)
    return Instance(label, mask, _provenance(annotation), score, box_only, attributes)


def _mask(segmentation: Any, size_hw: tuple[int, int]) -> Mask:
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        coded_hw = declared_size_hw(height, width, size_hw)
        return rescaled(coco_rle_to_mask(segmentation["counts"], coded_hw), coded_hw, size_hw)
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return reduce(operator.or_, (ring_to_mask(polygon, size_hw) for polygon in polygons), EMPTY_MASK)


def _write_file(dataset: Dataset, path: Path, file_name: Callable[[Sample], str], progress: Progress) -> None:
    """Write record by record, since the whole document would take several times the dataset's memory."""
    categories = ({"id": index, "name": name} for index, name in enumerate(dataset.classes, start=1))
    images = (_image(index, sample, file_name(sample)) for index, sample in enumerate(dataset.samples, 1))
    with path.open("w", encoding="ascii") as file:
        file.write('{"info": {"description": "maskloop", "version": "1"}, "licenses": []')
        _write_list(file, "categories", categories)
        _write_list(file, "images", images)
        _write_list(file, "annotations", _annotations(dataset, progress))
        file.write("}\n")


def _write_list(file: TextIO, key: str, records: Iterable[Entry]) -> None:
    file.write(f',\n"{key}": [')
    for index, record in enumerate(records):
        file.write((",\n" if index else "\n") + json.dumps(record))
    file.write("\n]")


def _image(image_id: int, sample: Sample, file_name: str) -> Entry:
    record = {"id": image_id, "file_name": file_name, "height": sample.size_hw[0], "width": sample.size_hw[1]}
    area = sample.labelled_area and mask_to_coco_rle(sample.labelled_area, sample.size_hw)
    partial = sample.partial or bool(area)
    extras = {"split": sample.split, "group": sample.group, "partial": partial, "labelled_area": area}
    return record | {key: value for key, value in extras.items() if value}


def _annotations(dataset: Dataset, progress: Progress) -> Iterator[Entry]:
    category_ids = {name: index for index, name in enumerate(dataset.classes, start=1)}
    annotation_id = 0
    for image_id, sample in enumerate(dataset.samples, start=1):
        progress("Writing labels", image_id - 1, len(dataset.samples))
        for instance in sample.instances:
            if not (mask := instance.mask.clipped(Window.whole(sample.size_hw))):
                continue
            annotation_id += 1
            x0, y0, x1, y1 = map(int, mask.box_xyxy)
            extras = {
                "score": None if instance.score is None else round(float(instance.score), 4),
                "attributes": dict(instance.attributes) or None,
            }
            yield {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": category_ids[instance.label],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": mask.area,
                "iscrowd": 0,
                "segmentation": [] if instance.box_only else mask_to_coco_rle(mask, sample.size_hw),
                "provenance": instance.provenance,
            } | {key: value for key, value in extras.items() if value is not None}
