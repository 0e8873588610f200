"""Pascal VOC: a class mask, an object mask and a file of boxes for each image."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, indent

import cv2
import numpy as np
from defusedxml.ElementTree import parse as parse_xml
from numpy.typing import NDArray

from maskloop_core.dataset import Dataset, Instance, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.image_files import place_image
from maskloop_core.formats.locating import images_by_stem
from maskloop_core.formats.source import MISSING_IMAGE, Source, declared_size_hw, fitted, read_lines
from maskloop_core.formats.voc_masks import Legend, read_legend, read_values, write_legend, write_values
from maskloop_core.geometry.label_map import instance_map, label_map
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.polygons import box_to_ring, ring_to_mask
from maskloop_core.geometry.rle import bounds_to_mask
from maskloop_core.images import read_size_hw
from maskloop_core.names import folded
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

ROOT = "VOCdevkit/VOC2007"  # the one year for which torchvision accepts a test set
MAX_OBJECTS = 65_535  # in one image
_BOX_FILES = "[!.]*.[xX][mM][lL]"
_CHALLENGE_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


def is_root(folder: Path) -> bool:
    return (folder / "SegmentationClass").is_dir() or any((folder / "Annotations").glob(_BOX_FILES))


def read(source: Source, root: Path) -> Dataset:
    images = images_by_stem(source.images or root / "JPEGImages")
    class_masks, object_masks = (images_by_stem(root / f"Segmentation{kind}") for kind in ("Class", "Object"))
    box_files = {folded(path.stem): path for path in sorted((root / "Annotations").glob(_BOX_FILES))}
    labelled = class_masks or box_files
    splits = _read_splits(root / "ImageSets" / ("Segmentation" if class_masks else "Main"))
    for stem in sorted({*images, *splits, *labelled} - (images.keys() & labelled.keys())):
        source.notes.left_out("not labelled" if stem in images else MISSING_IMAGE, stem)

    above = root.absolute().parents[: 2 if root.absolute().parent.name == "VOCdevkit" else 0]
    legend = read_legend([root, *above], source.notes)
    legend = legend or Legend.standard(_challenge_names(box_files) if class_masks else {})
    values_seen: set[int] = set()
    for stem in source.each([stem for stem in labelled if stem in images]):
        with source.one_image(labelled[stem].name):
            size_hw = read_size_hw(images[stem])
            if class_masks:
                classes = read_values(class_masks[stem], legend)
                objects = read_values(object_masks[stem]) if stem in object_masks else None
                found = list(_objects(classes, objects))
                instances = [Instance(_name(value, legend), mask) for value, mask in found]
                values_seen.update(value for value, _ in found)
                drawn_hw = classes.shape[0], classes.shape[1]
            else:
                instances, drawn_hw = _boxes(box_files[stem], size_hw)
            sample = Sample(
                images[stem].name, images[stem], size_hw, tuple(instances), split=splits.get(stem)
            )
            source.add(fitted(sample, drawn_hw))
    for value in sorted(values_seen - legend.names.keys()):
        source.notes.add("Named by mask value; class_names.txt can give a name a line", _name(value, legend))
    return source.dataset(_name(value, legend) for value in sorted({*legend.names, *values_seen}))


def write(dataset: Dataset, folder: Path, notes: Notes, progress: Progress) -> Dataset:
    root = folder / ROOT
    for name in (
        "Annotations",
        "SegmentationClass",
        "SegmentationObject",
        "ImageSets/Main",
        "ImageSets/Segmentation",
    ):
        (root / name).mkdir(parents=True)
    written = []
    for done, sample in enumerate(dataset.samples):
        progress("Writing images and labels", done, len(dataset.samples))
        written.append(_write_sample(sample, dataset.classes, root, notes))
    lists = {split.value: [split] for split in Split} | {"trainval": [Split.TRAIN, Split.VAL]}
    for name, splits in lists.items():
        stems = "".join(f"{Path(sample.name).stem}\n" for sample in written if sample.split in splits)
        for task in ("Main", "Segmentation"):
            (root / "ImageSets" / task / f"{name}.txt").write_text(stems, "utf-8")
    write_legend(dataset.classes, root)
    return replace(dataset, samples=tuple(written))


def _name(value: int, legend: Legend) -> str:
    return legend.names.get(value, f"class_{value}")


def _read_splits(folder: Path) -> dict[str, Split]:
    lists = {split: folder / f"{split}.txt" for split in reversed(Split)}
    if not lists[Split.TRAIN].is_file():
        lists = {Split.TRAIN: folder / "trainval.txt"} | {s: p for s, p in lists.items() if p.is_file()}
    return {
        folded(stem): split
        for split, file in lists.items()
        if file.is_file()
        for stem in filter(None, read_lines(file))
    }


def _challenge_names(box_files: dict[str, Path]) -> dict[int, str]:
    """Without a list of names, trust the challenge's own only if the boxes use no others."""
    used = {name.text for file in box_files.values() for name in _parse(file).iterfind("object/name")}
    return dict(enumerate(_CHALLENGE_CLASSES, start=1)) if used and used <= set(_CHALLENGE_CLASSES) else {}


def _objects(classes: NDArray[np.integer], objects: NDArray[np.integer] | None) -> Iterator[tuple[int, Mask]]:
    """Yield each object's class value and mask. Pixels in no object form one for each connected patch."""
    if objects is not None:
        if objects.shape != classes.shape:
            raise MaskloopError("its class mask and object mask differ in size")
        for mask in _masks_by_value(np.where(classes > 0, objects, 0)):
            yield int(np.bincount(classes[mask.box_xyxy.slices][mask.crop()]).argmax()), mask
        classes = np.where(objects > 0, 0, classes)
    for value in np.flatnonzero(np.bincount(classes[classes > 0])).tolist():
        count, patches = cv2.connectedComponents((classes == value).view(np.uint8))
        if count > MAX_OBJECTS:
            raise MaskloopError(f"its mask has more than {MAX_OBJECTS:,} separate patches")
        yield from ((value, mask) for mask in _masks_by_value(patches))


def _masks_by_value(values: NDArray[np.integer]) -> Iterator[Mask]:
    """Yield the mask of each non-zero value in ascending order, with one pass over the frame in all."""
    changes = np.ones(values.shape, bool)
    changes[:, 1:] = values[:, 1:] != values[:, :-1]
    starts = np.flatnonzero(changes)
    run_values = values.ravel()[starts]
    order = np.argsort(run_values, kind="stable")
    runs = np.column_stack([starts, np.append(starts[1:], values.size)])[order]
    present, firsts = np.unique(run_values[order], return_index=True)
    for value, bounds in zip(present, np.split(runs, firsts[1:]), strict=True):
        if value:
            yield bounds_to_mask(bounds, (values.shape[0], values.shape[1]))


def _parse(file: Path) -> Element:
    try:
        return parse_xml(file, forbid_dtd=True).getroot()
    except (ParseError, ValueError) as error:
        raise MaskloopError(f"{file} is not plain, valid XML ({error}).") from error


def _boxes(file: Path, size_hw: tuple[int, int]) -> tuple[list[Instance], tuple[int, int]]:
    root = _parse(file)
    height, width = (float(root.findtext(f"size/{side}") or 0) for side in ("height", "width"))
    drawn_hw = declared_size_hw(height, width, size_hw)
    instances = []
    for entry in root.iterfind("object"):
        x0, y0, x1, y1 = (
            float(entry.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")
        )
        box = ring_to_mask(box_to_ring(x0 - 1, y0 - 1, x1, y1), drawn_hw)  # VOC counts pixels from 1
        instances.append(Instance(entry.findtext("name", "").strip() or "unnamed", box, box_only=True))
    return instances, drawn_hw


def _write_sample(sample: Sample, classes: tuple[str, ...], root: Path, notes: Notes) -> Sample:
    if len(sample.instances) > MAX_OBJECTS:
        raise MaskloopError(f"{sample.name} has more than {MAX_OBJECTS:,} objects; write COCO instead.")
    stem, frame = Path(sample.name).stem, Window.whole(sample.size_hw)
    objects = instance_map(sample.instances, frame)
    visible = []
    for number, instance in enumerate(sample.instances, start=1):
        if (objects[instance.mask.box_xyxy.slices] == number).any():
            visible.append(instance)
        else:
            notes.left_out("object wholly under others, which VOC cannot hold", f"{instance.label} in {stem}")
    if len(visible) < len(sample.instances):
        objects = instance_map(visible, frame)

    written = replace(sample, name=f"{stem}.jpg", instances=tuple(visible))
    place_image(sample.path, root / "JPEGImages" / written.name, sample.bands)
    write_values(label_map(visible, classes, frame), root / "SegmentationClass" / f"{stem}.png")
    write_values(objects, root / "SegmentationObject" / f"{stem}.png")
    _boxes_document(written).write(root / "Annotations" / f"{stem}.xml", encoding="utf-8")
    return written


def _boxes_document(sample: Sample) -> ElementTree:
    def add(parent: Element, **fields: object) -> Element:
        for tag, value in fields.items():
            SubElement(parent, tag).text = str(value)
        return parent

    root = add(Element("annotation"), filename=sample.name, segmented=1)
    add(SubElement(root, "size"), width=sample.size_hw[1], height=sample.size_hw[0], depth=3)
    for instance in sample.instances:
        entry = add(
            SubElement(root, "object"), name=instance.label, pose="Unspecified", truncated=0, difficult=0
        )
        x0, y0, x1, y1 = instance.mask.box_xyxy
        add(SubElement(entry, "bndbox"), xmin=x0 + 1, ymin=y0 + 1, xmax=x1, ymax=y1)
    indent(root)
    return ElementTree(root)
