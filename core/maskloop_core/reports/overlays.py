"""Pictures of labels on their images, for checking by eye."""

import colorsys
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.images import Pixels, read_rgb

_FILL_OPACITY = 0.35
_SHEET_IMAGES, _SHEET_COLUMNS, _CELL_PX, _LINE_PX = 20, 5, 320, 20


def class_colour(class_id: int) -> tuple[int, int, int]:
    """Step round the hues by the golden angle, starting far from the greens of foliage."""
    red, green, blue = colorsys.hsv_to_rgb((0.9 - 0.381966 * class_id) % 1, 0.9, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_overlay(
    rgb: Pixels, instances: Sequence[Instance], classes: Sequence[str], size_hw: tuple[int, int] | None = None
) -> Pixels:
    """Return a copy with each instance tinted and outlined. `size_hw` is the masks' frame, if it differs."""
    canvas = rgb.copy()
    canvas_hw = canvas.shape[0], canvas.shape[1]
    line_px = max(1, round(max(canvas_hw) / 700))
    kernel = np.ones((2 * line_px + 1,) * 2, np.uint8)
    for instance in sorted(instances, key=lambda instance: -instance.mask.area):
        if not (mask := resampled(instance.mask, size_hw or canvas_hw, canvas_hw)):
            continue
        colour = np.array(class_colour(classes.index(instance.label)), np.uint8)
        patch, inside = canvas[mask.box_xyxy.slices], mask.crop().view(np.uint8)
        core = cv2.erode(inside, kernel, borderValue=(0,))
        paint = np.tile(colour, (*inside.shape, 1))
        cv2.copyTo(cv2.addWeighted(patch, 1 - _FILL_OPACITY, paint, _FILL_OPACITY, 0), core, paint)
        cv2.copyTo(paint, inside, patch)
    return canvas


def contact_sheet(dataset: Dataset) -> Image.Image:
    """Lay out overlays of up to 20 images, which show every class that fits, above a key to the colours."""
    shown = _representative(dataset.samples)
    present = {instance.label for sample in shown for instance in sample.instances}
    key = [(class_id, name) for class_id, name in enumerate(dataset.classes) if name in present]
    columns = max(1, min(_SHEET_COLUMNS, len(shown)))
    row_px = _CELL_PX + _LINE_PX
    key_top = math.ceil(len(shown) / columns) * row_px
    height = key_top + (math.ceil(len(key) / columns) + 1) * _LINE_PX
    sheet = Image.new("RGB", (columns * _CELL_PX, height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    with ThreadPoolExecutor(2) as painters:
        cells = [painters.submit(_thumbnail, sample, dataset.classes) for sample in shown]
    for index, sample in enumerate(shown):
        x, y = index % columns * _CELL_PX, index // columns * row_px
        with suppress(UnreadableImageError):
            sheet.paste(cells[index].result(), (x + 2, y + _LINE_PX))
        pen.text((x + 2, y + 3), f"{sample.split or ''}  {sample.name}".strip()[:40], "black", font)
    for index, (class_id, name) in enumerate(key):
        x, y = index % columns * _CELL_PX + 2, key_top + index // columns * _LINE_PX + 8
        pen.rectangle((x, y, x + 14, y + 14), class_colour(class_id))
        pen.text((x + 20, y), f"{class_id}  {name}"[:38], "black", font)
    return sheet


def _representative(samples: Sequence[Sample]) -> list[Sample]:
    first_with_class: dict[str, int] = {}
    for index, sample in enumerate(samples):
        for instance in sample.instances:
            first_with_class.setdefault(instance.label, index)
    spread = (step * len(samples) // _SHEET_IMAGES for step in range(_SHEET_IMAGES if samples else 0))
    chosen = list(dict.fromkeys([*first_with_class.values(), *spread]))[:_SHEET_IMAGES]
    return [samples[index] for index in sorted(chosen)]


def _thumbnail(sample: Sample, classes: Sequence[str]) -> Image.Image:
    image = Image.fromarray(read_rgb(sample.path, at_least_px=_CELL_PX))
    image.thumbnail((_CELL_PX - 4, _CELL_PX - 4), Image.Resampling.BOX)
    return Image.fromarray(draw_overlay(np.asarray(image), sample.instances, classes, sample.size_hw))
