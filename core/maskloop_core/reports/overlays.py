"""Pictures of labels on their images, for checking by eye. Objects are outlined, so their colour shows."""

import colorsys
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

import cv2
import numpy as np
from PIL import Image, ImageDraw

from maskloop_core.dataset import Instance, Sample
from maskloop_core.geo.mosaic import Mosaic
from maskloop_core.geometry.mask import Window
from maskloop_core.geometry.shape import contours
from maskloop_core.images import Pixels
from maskloop_core.reports.fonts import font_for
from maskloop_core.tiling.grid import partition
from maskloop_core.tiling.merge import meeting

Colour = tuple[int, int, int]

_LEAST_PX = 1500  # a picture's longer side
_OVERVIEW_PX = 2400  # a raster that needs more gets an overview, and sheets for the detail
_MOST_PX = 6000  # so does a photograph that needs more than this
_SHEET_PX = 2048
_THUMBNAIL_PX = 200
_OBJECT_PX = 64  # the typical object is drawn this long, if the image has the pixels
_NUMBERED_PX = 30  # shorter objects would vanish under their ids
_BOLD_PX = 120
_MOST_ZOOM = 4
_SUBPIXEL_BITS = 4
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)


def class_colour(class_id: int) -> Colour:
    """Step round the hues by the golden angle, starting far from the greens of foliage."""
    red, green, blue = colorsys.hsv_to_rgb((0.9 - 0.381966 * class_id) % 1, 0.9, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_sample(sample: Sample, classes: Sequence[str], *, rgb: Pixels | None = None) -> Image.Image:
    """Draw outlines, ids, a legend and the counts. Given the pixels, the sample needs no file."""
    return draw_mosaic(Mosaic.of(sample, rgb), classes)


def draw_mosaic(
    mosaic: Mosaic,
    classes: Sequence[str],
    first_id: int = 1,
    plots: Iterable[tuple[str, np.ndarray]] = (),
    zoom: float | None = None,
) -> Image.Image:
    """Draw all of an image, reduced to an overview if it must be. `plots` are named rings in its pixels."""
    if zoom is None and needs_sheets(mosaic):
        canvas = mosaic.read(mosaic.extent, zoom := _OVERVIEW_PX / max(mosaic.extent.size_hw))
        _outline(canvas, mosaic.instances, classes, mosaic.extent, zoom)
    else:
        zoom = zoom or _zoom(mosaic)
        canvas = _draw_window(
            mosaic, mosaic.extent, zoom, dict(enumerate(mosaic.instances, first_id)), classes
        )
    picture = Image.fromarray(canvas)
    for name, ring in plots:
        _draw_plot(picture, name, (ring - mosaic.extent[:2]) * zoom)
    return with_legend(picture, mosaic.name, mosaic.instances, classes)


def needs_sheets(mosaic: Mosaic) -> bool:
    return max(mosaic.extent.size_hw) * _zoom(mosaic) > (_OVERVIEW_PX if mosaic.source else _MOST_PX)


def draw_sheets(
    mosaic: Mosaic, classes: Sequence[str], first_id: int
) -> Iterator[tuple[Window, Image.Image]]:
    """Draw the parts of a large image that hold objects, each large enough to judge them."""
    zoom = _zoom(mosaic)
    windows = partition(mosaic.extent, round(_SHEET_PX / zoom))
    shown: dict[Window, dict[int, Instance]] = {}
    for position, index in meeting(windows, [instance.mask.box_xyxy for instance in mosaic.instances]):
        shown.setdefault(windows[position], {})[first_id + index] = mosaic.instances[index]
    for window, numbered in shown.items():
        picture = Image.fromarray(_draw_window(mosaic, window, zoom, numbered, classes))
        own = [instance for instance in numbered.values() if window.holds(*instance.mask.box_xyxy.centre_xy)]
        yield window, with_legend(picture, f"{mosaic.name}, x {window.x0}, y {window.y0}", own, classes)


def draw_object(mosaic: Mosaic, instance: Instance, classes: Sequence[str]) -> Image.Image:
    """Draw a square thumbnail of one object among its surroundings."""
    box = instance.mask.box_xyxy
    x, y = map(round, box.centre_xy)
    window = Window(x, y, x, y).grown(max(round(0.8 * max(box.size_hw)), _NUMBERED_PX))
    canvas = mosaic.read(window, zoom := _THUMBNAIL_PX / window.size_hw[0])
    _outline(canvas, [instance], classes, window, zoom)
    return Image.fromarray(canvas)


def _draw_window(
    mosaic: Mosaic, window: Window, zoom: float, numbered: Mapping[int, Instance], classes: Sequence[str]
) -> Pixels:
    canvas = mosaic.read(window, zoom)
    _outline(canvas, list(numbered.values()), classes, window, zoom)
    for number, instance in numbered.items():
        box = instance.mask.box_xyxy
        if (length_px := max(box.size_hw) * zoom) >= _NUMBERED_PX:
            x, y = np.subtract(box.centre_xy, window[:2]) * zoom
            _number(canvas, str(number), x, y, max(min(length_px / 200, max(canvas.shape) / 2000), 0.3))
    return canvas


def draw_overlay(
    rgb: Pixels, instances: Sequence[Instance], classes: Sequence[str], size_hw: tuple[int, int] | None = None
) -> Pixels:
    """Return a copy with only the outlines. `size_hw` is the masks' frame, if it differs."""
    canvas, frame = rgb.copy(), Window.whole(size_hw or (rgb.shape[0], rgb.shape[1]))
    _outline(canvas, instances, classes, frame, canvas.shape[1] / frame.x1)
    return canvas


def with_legend(
    picture: Image.Image, title: str, instances: Sequence[Instance], classes: Sequence[str]
) -> Image.Image:
    """Add a strip below, with each class's colour and count. Its height does not depend on the counts."""
    size = max(14, picture.width // 75)
    counts = Counter(instance.label for instance in instances)
    entries: list[tuple[Colour | None, str, str]] = [(None, title, f"{len(instances):,}")]
    entries += [(class_colour(index), name, f"{counts[name]:,}") for index, name in enumerate(classes)]
    places, x, y = [], size, size
    for colour, name, _ in entries:
        width = round(font_for(name, size).getlength(name)) + (7 if colour else 6) * size
        if x > size and x + width > picture.width:
            x, y = size, y + 2 * size
        places.append((x, y))
        x += width
    sheet = Image.new("RGB", (picture.width, picture.height + y + size), _WHITE)
    sheet.paste(picture)
    pen = ImageDraw.Draw(sheet)
    for (colour, name, count), (x, y) in zip(entries, places, strict=True):
        y += picture.height
        if colour:
            pen.rectangle((x, y - size // 2, x + size, y + size // 2), colour)
            x += size * 3 // 2
        pen.text((x, y), f"{name}: {count}", _BLACK, font_for(name, size), anchor="lm")
    return sheet


def _zoom(mosaic: Mosaic) -> float:
    lengths = [max(instance.mask.box_xyxy.size_hw) for instance in mosaic.instances]
    for_objects = min(1.0, _OBJECT_PX / median(lengths)) if lengths else 0.0
    return max(for_objects, min(_LEAST_PX / max(mosaic.extent.size_hw), _MOST_ZOOM))


def _outline(
    canvas: Pixels, instances: Sequence[Instance], classes: Sequence[str], window: Window, zoom: float
) -> None:
    for instance in sorted(instances, key=lambda instance: -instance.mask.area):
        rings = [
            (((ring + 0.5 - window[:2]) * zoom - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
            for ring in contours(instance.mask, holes=True)
        ]
        length_px = max(instance.mask.box_xyxy.size_hw) * zoom
        if length_px >= _BOLD_PX:  # a dark edge shows the line on fruit of its own colour
            cv2.polylines(canvas, rings, True, _BLACK, 4, cv2.LINE_AA, _SUBPIXEL_BITS)
        # Smoothing would dull a thin line until it is lost in foliage.
        kind = cv2.LINE_AA if length_px >= _BOLD_PX else cv2.LINE_8
        colour, line_px = class_colour(classes.index(instance.label)), 1 + (length_px >= _NUMBERED_PX)
        cv2.polylines(canvas, rings, True, colour, line_px, kind, _SUBPIXEL_BITS)


def _number(canvas: Pixels, text: str, x: float, y: float, size: float) -> None:
    weight = math.ceil(size / 0.7)
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, weight)
    left, bottom = round(x - width / 2), round(y + height / 2)
    cv2.rectangle(canvas, (left - 1, bottom - height - 1), (left + width, bottom + 2), _BLACK, cv2.FILLED)
    cv2.putText(canvas, text, (left, bottom), cv2.FONT_HERSHEY_SIMPLEX, size, _WHITE, weight, cv2.LINE_AA)


def _draw_plot(picture: Image.Image, name: str, ring: np.ndarray) -> None:
    pen, size = ImageDraw.Draw(picture), max(14, picture.width // 100)
    pen.line(ring.ravel().tolist(), _WHITE, max(2, size // 8))
    corner = ring[ring.sum(axis=1).argmin()] + size / 3
    pen.text(tuple(corner), name, _WHITE, font_for(name, size), stroke_width=2, stroke_fill=_BLACK)
