"""One picture of a whole dataset."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_rgb
from maskloop_core.reports.fonts import font_for
from maskloop_core.reports.overlays import class_colour, draw_overlay

_SHEET_IMAGES, _SHEET_COLUMNS, _CELL_PX, _LINE_PX, _FONT_PX = 20, 5, 320, 20, 13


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
    pen = ImageDraw.Draw(sheet)
    with ThreadPoolExecutor(2) as painters:
        cells = [painters.submit(_thumbnail, sample, dataset.classes) for sample in shown]
    for index, sample in enumerate(shown):
        x, y = index % columns * _CELL_PX, index // columns * row_px
        with suppress(UnreadableImageError):
            sheet.paste(cells[index].result(), (x + 2, y + _LINE_PX))
        _caption(pen, x + 2, y + _LINE_PX // 2, f"{sample.split or ''}  {sample.name}".strip())
    for index, (class_id, name) in enumerate(key):
        x, y = index % columns * _CELL_PX + 2, key_top + index // columns * _LINE_PX + 8
        pen.rectangle((x, y, x + 14, y + 14), class_colour(class_id))
        _caption(pen, x + 20, y + 7, f"{class_id}  {name}")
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
    image = Image.fromarray(read_rgb(sample.path, bands=sample.bands, at_least_px=_CELL_PX))
    image.thumbnail((_CELL_PX - 4, _CELL_PX - 4), Image.Resampling.BOX)
    return Image.fromarray(draw_overlay(np.asarray(image), sample.instances, classes, sample.size_hw))


def _caption(pen: ImageDraw.ImageDraw, x: int, y: int, text: str) -> None:
    font = font_for(text, _FONT_PX)
    while font.getlength(text) > _CELL_PX - x % _CELL_PX:
        text = text[:-1]
    pen.text((x, y), text, "black", font, anchor="lm")
