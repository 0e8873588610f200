"""ISAT: a JSON file for each image, with polygons in layers."""

from collections.abc import Sequence
from pathlib import Path

from maskloop_core.dataset import Dataset, Instance
from maskloop_core.formats.builder import DatasetBuilder
from maskloop_core.formats.drawing import Drawing, attributes_of
from maskloop_core.formats.label_files import load_json


def read(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    finder = builder.finder(builder.folder)
    for file in builder.each(files):
        with builder.one_image(file.name):
            document = load_json(file)
            info = document["info"]
            drawing = Drawing(finder.find_for(file, info.get("name")), info.get("height"), info.get("width"))
            for shape in sorted(document["objects"], key=lambda shape: float(shape.get("layer") or 0)):
                label, mask = shape["category"], drawing.fill(shape["segmentation"])
                if label == "__background__":  # a hole, in the layers below it
                    drawing.erase(mask)
                    continue
                attributes = attributes_of({"note": shape.get("note")})
                drawing.add(
                    Instance(label, mask, attributes=attributes), int(shape.get("group") or 0) or None
                )
            builder.add_drawing(drawing, builder.split_by_folder(file))
    builder.note_images_without(files)
    return builder.dataset()
