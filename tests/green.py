"""A model that needs no training: it finds what is green."""

from pathlib import Path

import cv2

from maskloop.loop.model import Model
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import Mask
from maskloop_core.images import read_rgb
from maskloop_core.tiling import Tiling


class GreenFinder(Model):
    classes, threshold, tiling, version, description = ("plant",), 0.5, Tiling(), "green", "colour"
    _file_names = _write = with_tile_size = None

    def __init__(self):
        self.shown = []

    def _find(self, image, min_score, bands, progress):
        rgb = read_rgb(image) if isinstance(image, Path) else image
        self.shown.append(rgb.shape[:2])
        count, regions = cv2.connectedComponents((rgb[..., 1] > 135).view("uint8"))
        masks = [Mask.from_array(regions == number) for number in range(1, count)]
        found = [Instance("plant", mask, Provenance.MODEL, 0.9 if mask.area > 500 else 0.6) for mask in masks]
        return [instance for instance in found if instance.score >= min_score]
