"""The part of a partly labelled image in which every object is labelled. Outside it nothing is known."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from maskloop_core.dataset import Instance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import Pixels

MAX_AREA_PIXELS = 500_000_000  # of the box round all of one image's areas
_RIM = 0.25  # of an object's radius: too narrow to hold another object
_WIDEST_SPACING = 2.5  # in object diameters. Examples that stand further apart were picked from among others
_FULL_GAP = 0.85  # of the spacing: the widest gap in a square planting is 0.71, and one missing plant makes 1


def objects_inside(instances: Iterable[Instance], area: Mask, at_least: float = 0) -> tuple[Instance, ...]:
    """Return the part of each object that lies in the area, if that is more than the share `at_least`."""
    pixels, (x0, y0, _, _) = area.crop(), area.box_xyxy
    parts = []
    for instance in instances:
        if shared := instance.mask.box_xyxy.intersection(area.box_xyxy):
            inside = instance.mask.within(shared) & pixels[shared.shifted(-x0, -y0).slices]
            if (mask := Mask.from_array(inside, shared[:2])).area > at_least * instance.mask.area:
                parts.append(replace(instance, mask=mask))
    return tuple(parts)


def blanked(pixels: Pixels, known: np.ndarray) -> Pixels:
    """Paint what is not known black, as a mosaic's margins are, so that no trainer takes it for soil."""
    return pixels * known[..., None]


def with_area(sample: Sample, area: Mask | None) -> Sample:
    """An area that covers the image makes it complete."""
    if area and area.area == math.prod(sample.size_hw):
        return replace(sample, partial=False, labelled_area=None)
    return replace(sample, partial=True, labelled_area=area or None)


def area_around(masks: Sequence[Mask], size_hw: tuple[int, int]) -> Mask | None:
    """Return what labelled objects vouch for: a rim round each, and the gaps too small for another."""
    if not masks:
        return None
    rims = [_rim(mask) for mask in masks]
    low, high = np.concatenate(rims).min(axis=0), np.concatenate(rims).max(axis=0) + 1
    box = Window(*low.tolist(), *high.tolist()).intersection(Window.whole(size_hw))
    if box is None or math.prod(box.size_hw) > MAX_AREA_PIXELS:
        return None
    canvas = np.zeros(box.size_hw, np.uint8)
    for polygon in (*rims, *_full_gaps(masks)):
        cv2.fillConvexPoly(canvas, (polygon - box[:2]).astype(np.int32), (1,))
    return Mask.from_array(canvas, box[:2])


def _rim(mask: Mask) -> np.ndarray:
    contours, _ = cv2.findContours(mask.crop().view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(contours)).reshape(-1, 1, 2)
    reach_px = math.ceil(_RIM * math.sqrt(mask.area / math.pi))
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    around = hull + np.rint(reach_px * np.column_stack([np.cos(angles), np.sin(angles)]))
    return cv2.convexHull(around.reshape(-1, 2).astype(np.int32)).reshape(-1, 2) + mask.box_xyxy[:2]


def _full_gaps(masks: Sequence[Mask]) -> Iterator[np.ndarray]:
    """Yield the triangles of neighbours between which, at their own spacing, no other object could stand."""
    from scipy.spatial import Delaunay, KDTree  # slow to import

    if len(masks) < 4:
        return
    boxes = np.array([mask.box_xyxy for mask in masks], float)
    centres, diameter = (boxes[:, :2] + boxes[:, 2:]) / 2, np.median(boxes[:, 2:] - boxes[:, :2])
    spacing = min(np.median(KDTree(centres).query(centres, 2)[0][:, 1]), _WIDEST_SPACING * diameter)
    triangles = centres[Delaunay(centres, qhull_options="QJ").simplices]
    edges = triangles - np.roll(triangles, 1, axis=1)
    twice_areas = np.abs(edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0])
    # The circle through a triangle's corners holds no other centre. Its radius is abc / 4A.
    yield from triangles[np.linalg.norm(edges, axis=2).prod(axis=1) < 2 * twice_areas * _FULL_GAP * spacing]
