"""Regions: the results that share an id, and their geometry in pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from maskloop_core.dataset import Attributes
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.polygons import Ring, box_to_ring, ellipse_to_ring, ring_to_mask
from maskloop_core.geometry.rescaling import rescaled
from maskloop_core.images import MAX_IMAGE_PIXELS
from maskloop_core.label_studio.bitmask import data_url_to_mask
from maskloop_core.label_studio.rle import rle_to_mask

Result = dict[str, Any]


class Kind(Enum):
    OUTLINE = auto()  # polygon, brush, magic wand, bitmask or ellipse
    BOX = auto()
    POINT = auto()
    UNSUPPORTED = auto()


# A result's `type` names its control, which may be a plain list of labels. Its keys tell the shape.
_KIND_BY_KEY = {
    "rle": Kind.OUTLINE,
    "imageDataURL": Kind.OUTLINE,
    "points": Kind.OUTLINE,
    "radiusX": Kind.OUTLINE,
    "vertices": Kind.UNSUPPORTED,
    "height": Kind.BOX,
    "x": Kind.POINT,
}
_ANSWER_KEYS = ("choices", "text", "number", "rating", "taxonomy", "datetime")


@dataclass(frozen=True, slots=True)
class Region:
    kind: Kind
    result: Result  # the first entry that has geometry
    label: str | None
    controls: frozenset[str]
    attributes: Attributes  # the answers to per-region controls, by the control's name

    @property
    def item_index(self) -> int | None:
        index = self.result.get("item_index")
        return None if index is None else int(index)

    def point_xy(self, size_hw: tuple[int, int]) -> tuple[float, float]:
        x, y = _to_pixels([self.result["value"]["x"], self.result["value"]["y"]], size_hw)
        return float(x), float(y)

    def ring(self, size_hw: tuple[int, int]) -> Ring:
        """Outline a polygon, box or ellipse. The last two turn clockwise about their `x`, `y`."""
        value = self.result["value"]
        if "points" in value:
            return _to_pixels(value["points"] or np.empty((0, 2)), size_hw)
        if "radiusX" in value:
            upright = ellipse_to_ring(*_to_pixels([value["radiusX"], value["radiusY"]], size_hw))
        else:
            upright = box_to_ring(0, 0, *_to_pixels([value["width"], value["height"]], size_hw))
        angle = np.radians(float(value.get("rotation") or 0))
        if not np.isfinite(angle):
            raise ValueError("the rotation is not a number")
        cos, sin = np.cos(angle), np.sin(angle)
        return upright @ np.array([(cos, sin), (-sin, cos)]) + self.point_xy(size_hw)

    def mask(self, size_hw: tuple[int, int]) -> Mask:
        value = self.result["value"]
        if "rle" not in value and "imageDataURL" not in value:
            return ring_to_mask(self.ring(size_hw), size_hw)
        drawn_hw = (
            int(self.result.get("original_height") or size_hw[0]),
            int(self.result.get("original_width") or size_hw[1]),
        )
        if min(drawn_hw) < 1 or drawn_hw[0] * drawn_hw[1] > MAX_IMAGE_PIXELS:
            raise MaskloopError(f"a mask claims a size of {drawn_hw[1]}x{drawn_hw[0]} pixels")
        if value.get("rle"):
            return rescaled(rle_to_mask(value["rle"], drawn_hw), drawn_hw, size_hw)
        if value.get("imageDataURL"):
            return rescaled(data_url_to_mask(value["imageDataURL"], drawn_hw), drawn_hw, size_hw)
        return EMPTY_MASK


def find_regions(results: list[Result]) -> list[Region]:
    """Merge the results of each id, in order of first appearance. Nothing is decoded."""
    entries_by_id: dict[object, list[Result]] = {}
    for position, result in enumerate(results):
        if isinstance(result.get("value"), dict):
            entries_by_id.setdefault(result.get("id") or (position,), []).append(result)
    return [region for entries in entries_by_id.values() if (region := _merged(entries))]


def image_answers(results: list[Result]) -> list[tuple[str, str | float]]:
    """Return the answers that are about the whole image, such as a choice of weather, by their control."""
    region_ids = {region.result.get("id") for region in find_regions(results)} - {None}
    loose = [
        each for each in results if isinstance(each.get("value"), dict) and each.get("id") not in region_ids
    ]
    return list(_answers(loose))


@contextmanager
def refusing_malformed_results() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise MaskloopError(f"a region is malformed ({type(error).__name__}: {error})") from error


def _merged(entries: list[Result]) -> Region | None:
    labels = (
        str(names[0])
        for entry in entries
        for key, names in entry["value"].items()
        if key.endswith("labels") and isinstance(names, list) and names
    )
    controls = frozenset(entry.get("from_name", "") for entry in entries)
    for entry in entries:
        for key, kind in _KIND_BY_KEY.items():
            if key in entry["value"]:
                return Region(kind, entry, next(labels, None), controls, tuple(_answers(entries)))
    return None


def _answers(entries: list[Result]) -> Iterator[tuple[str, str | float]]:
    for entry in entries:
        for key in _ANSWER_KEYS:
            answer = entry["value"].get(key)
            if isinstance(answer, list):  # of choices, of lines of text, or of paths through a taxonomy
                answer = "; ".join("/".join(each) if isinstance(each, list) else str(each) for each in answer)
            if isinstance(answer, str | int | float) and answer != "":
                yield str(entry.get("from_name") or key), answer


def _to_pixels(percent_xy: Any, size_hw: tuple[int, int]) -> Ring:
    percent = np.asarray(percent_xy, np.float64)
    if percent.shape[-1] != 2 or not (np.abs(percent) < 1e6).all():
        raise ValueError("coordinates must be pairs of percentages")
    return percent * size_hw[::-1] / 100
