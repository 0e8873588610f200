"""Pascal VOC: a class mask, an object mask and a file of boxes for each image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from maskloop_core.dataset import Dataset, Instance, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.builder import MISSING_IMAGE, DatasetBuilder
from maskloop_core.formats.drawing import Drawing
from maskloop_core.formats.fitting import fitted
from maskloop_core.formats.image_files import place_image
from maskloop_core.formats.label_files import load_xml, read_lines
from maskloop_core.formats.label_images import MAX_OBJECTS, objects_of
from maskloop_core.formats.locating import images_by_stem
from maskloop_core.formats.voc_masks import MaskLegend, read_legend, read_values, write_legend, write_values
from maskloop_core.geometry.label_map import instance_map, label_map
from maskloop_core.geometry.mask import Window
from maskloop_core.geometry.polygons import box_to_ring
from maskloop_core.images import read_size_hw
from maskloop_core.names import folded
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_core.tiling.merge import meeting

ROOT = "VOCdevkit/VOC2007"  # the one year for which torchvision accepts a test set
_BOX_FILES = "[!.]*.[xX][mM][lL]"
_CHALLENGE_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


def is_root(folder: Path) -> bool:
    has_boxes = any((folder / "Annotations").glob(_BOX_FILES))
    is_voc_layout = (folder / "JPEGImages").is_dir() or (folder / "ImageSets").is_dir()
    return (folder / "SegmentationClass").is_dir() or (has_boxes and is_voc_layout)


def read(builder: DatasetBuilder, root: Path) -> Dataset:
    images = images_by_stem(builder.images or root / "JPEGImages")
    class_masks, object_masks = (images_by_stem(root / f"Segmentation{kind}") for kind in ("Class", "Object"))
    box_files = {folded(path.stem): path for path in sorted((root / "Annotations").glob(_BOX_FILES))}
    labelled = box_files | class_masks
    splits = _read_splits(root / "ImageSets" / "Main")
    splits |= _read_splits(root / "ImageSets" / "Segmentation") if class_masks else {}
    for stem in sorted({*images, *splits, *labelled} - (images.keys() & labelled.keys())):
        builder.notes.left_out("not labelled" if stem in images else MISSING_IMAGE, stem)

    above = root.absolute().parents[: 2 if root.absolute().parent.name == "VOCdevkit" else 0]
    legend = read_legend([root, *above], builder.notes)
    legend = legend or MaskLegend.standard(_challenge_names(box_files) if class_masks else {})
    values_seen: set[int] = set()
    for stem in builder.each(sorted(stem for stem in labelled if stem in images)):
        with builder.one_image(labelled[stem].name):
            image = images[stem]
            sample = Sample(image.name, image, read_size_hw(image), split=splits.get(stem))
            if stem in class_masks:
                classes = read_values(class_masks[stem], legend)
                objects = read_values(object_masks[stem]) if stem in object_masks else None
                found = list(objects_of(classes, objects))
                values_seen.update(value for value, _ in found)
                outlines = tuple(Instance(_name(value, legend), mask) for value, mask in found)
                sample = fitted(replace(sample, instances=outlines), (classes.shape[0], classes.shape[1]))
            if stem in box_files:
                boxes = _boxes(load_xml(box_files[stem]), image).sample(None).instances
                bare = _bare(boxes, sample.instances, legend)
                sample = replace(sample, instances=(*sample.instances, *bare))
            builder.add(sample)
    for value in sorted(values_seen - legend.names.keys()):
        builder.notes.add("Named by mask value; class_names.txt can give a name a line", _name(value, legend))
    return builder.dataset(_name(value, legend) for value in sorted({*legend.names, *values_seen}))


def read_box_files(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    """Read XML files outside VOC's folders, as labelImg leaves them beside the images."""
    finder = builder.finder(builder.folder)
    for file in builder.each(files):
        with builder.one_image(file.name):
            root = load_xml(file)
            image = finder.find_for(file, root.findtext("filename", "").strip())
            builder.add_drawing(_boxes(root, image), builder.split_by_folder(file))
    builder.note_images_without(files)
    return builder.dataset()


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


def _name(value: int, legend: MaskLegend) -> str:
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
    used = {name.text for file in box_files.values() for name in load_xml(file).iterfind("object/name")}
    return dict(enumerate(_CHALLENGE_CLASSES, start=1)) if used and used <= set(_CHALLENGE_CLASSES) else {}


def _boxes(root: Element, image: Path) -> Drawing:
    drawing = Drawing(image, *(root.findtext(f"size/{side}", "").strip() for side in ("height", "width")))
    for entry in root.iterfind("object"):
        if entry.find("bndbox") is None:
            raise MaskloopError("an object has no bndbox")
        x0, y0, x1, y1 = (
            float(entry.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")
        )
        box = drawing.fill(box_to_ring(x0 - 1, y0 - 1, x1, y1))  # VOC counts pixels from 1
        drawing.add(Instance(entry.findtext("name", "").strip() or "unnamed", box, box_only=True))
    return drawing


def _bare(boxes: Sequence[Instance], outlines: Sequence[Instance], legend: MaskLegend) -> list[Instance]:
    """Drop each box in which an outline lies, or of which one spans half, as touching objects do."""
    outlined = set()
    for index, other in meeting(*([each.mask.box_xyxy for each in side] for side in (boxes, outlines))):
        box, outline = boxes[index], outlines[other]
        if outline.label == box.label or box.label not in legend.names.values():
            inside = outline.mask.clipped(box.mask.box_xyxy)
            if (
                inside.area > 0.9 * outline.mask.area
                or 2 * math.prod(inside.box_xyxy.size_hw) >= box.mask.area
            ):
                outlined.add(index)
    return [box for index, box in enumerate(boxes) if index not in outlined]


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
