"""Datasets on disk: one module for each format, and one way in and out."""

from maskloop_core.formats.coco import write_coco_file
from maskloop_core.formats.reading import (
    ReadingOptions,
    merge_datasets,
    read_dataset,
    read_datasets,
    read_labels_or_images,
)
from maskloop_core.formats.writing import FORMATS, write_dataset

__all__ = [
    "FORMATS",
    "ReadingOptions",
    "merge_datasets",
    "read_dataset",
    "read_datasets",
    "read_labels_or_images",
    "write_coco_file",
    "write_dataset",
]
