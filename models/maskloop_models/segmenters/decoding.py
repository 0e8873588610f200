"""From a network's outputs for one window to instances in that window's own pixels."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import Mask, Window

PROTOTYPE_STRIDE = 4
SAME_OBJECT_IOU = 0.5
_LIKELY_SCORE = 0.05  # the lowest threshold that a run can choose; all objects from here on are kept
_UNLIKELY_OBJECTS = 1000  # in one window. Each costs a mask, and scoring a run asks for very unlikely ones
SPECK_PX = 8  # a region with fewer of the network's pixels is noise

Array = NDArray[np.float32]


def decode_detections(
    outputs: Sequence[Array],
    classes: Sequence[str],
    fitted_hw: tuple[int, int],
    size_hw: tuple[int, int],
    min_score: float,
) -> Iterator[Instance]:
    """Decode a YOLO segmenter. Each mask is computed only inside its box."""
    detections, prototypes = outputs[0][0], outputs[1][0]
    candidates = detections[:, detections[4 : 4 + len(classes)].max(axis=0) >= min_score].T
    centres, sizes, probabilities, coefficients = np.split(candidates, [2, 4, 4 + len(classes)], axis=1)
    scores, corners = probabilities.max(axis=1), centres - sizes / 2
    # Across classes, so that an object that looks like two classes is counted once.
    kept = cv2.dnn.NMSBoxes(np.hstack([corners, sizes]).tolist(), scores.tolist(), 0, SAME_OBJECT_IOU)
    zoom_xy = np.divide(size_hw, fitted_hw)[::-1]
    boxes = np.hstack([corners * zoom_xy, (corners + sizes) * zoom_xy]).round().astype(int)
    cell_x, cell_y = (zoom_xy * PROTOTYPE_STRIDE).tolist()
    for index in kept[: sum(scores[index] >= _LIKELY_SCORE for index in kept) + _UNLIKELY_OBJECTS]:
        box = Window(*boxes[index].tolist()).intersection(Window.whole(size_hw))
        if box and (mask := _mask_in(box, coefficients[index], prototypes, cell_x, cell_y)):
            yield Instance(
                classes[probabilities[index].argmax()], mask, Provenance.MODEL, float(scores[index])
            )


def _mask_in(box: Window, coefficients: Array, prototypes: Array, cell_x: float, cell_y: float) -> Mask:
    """`cell_x` and `cell_y` give the size of a prototype's pixel in the window's pixels."""
    left, top = (box.x0 + 0.5) / cell_x - 0.5, (box.y0 + 0.5) / cell_y - 0.5
    column, row = max(0, int(left)), max(0, int(top))
    cells = prototypes[:, row : int(box.y1 / cell_y) + 2, column : int(box.x1 / cell_x) + 2]
    logits = cv2.warpAffine(
        np.einsum("p,phw->hw", coefficients, cells),
        np.array([[1 / cell_x, 0, left - column], [0, 1 / cell_y, top - row]]),
        box.size_hw[::-1],
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return Mask.from_array(logits > 0, box[:2])


def decode_regions(
    outputs: Sequence[Array],
    classes: Sequence[str],
    fitted_hw: tuple[int, int],
    size_hw: tuple[int, int],
    min_score: float,
) -> Iterator[Instance]:
    """Decode a semantic segmenter into connected regions, each scored by its pixels' mean probability."""
    logits = outputs[0][0, :, : fitted_hw[0], : fitted_hw[1]]
    confidence = cv2.resize(1 / np.exp(logits - logits.max(axis=0)).sum(axis=0), size_hw[::-1])
    winners = _winners(logits, size_hw)
    speck_area = SPECK_PX * size_hw[0] * size_hw[1] / (fitted_hw[0] * fitted_hw[1])
    for class_id, label in enumerate(classes, start=1):
        _, regions, statistics, _ = cv2.connectedComponentsWithStats((winners == class_id).view(np.uint8))
        for region, (x, y, width, height, area) in enumerate(statistics[1:].tolist(), start=1):
            if area < speck_area:
                continue
            box = Window(x, y, x + width, y + height)
            pixels = regions[box.slices] == region
            score = float(confidence[box.slices][pixels].mean())
            if score >= min_score:
                yield Instance(label, Mask.from_array(pixels, (x, y)), Provenance.MODEL, score)


def _winners(logits: Array, size_hw: tuple[int, int]) -> NDArray[np.uint8]:
    """Return each pixel's class at full size, enlarging one class at a time to bound the memory."""
    winners = np.zeros(size_hw, np.uint8)
    best = cv2.resize(logits[0], size_hw[::-1])
    for class_id in range(1, len(logits)):
        rival = cv2.resize(logits[class_id], size_hw[::-1])
        np.copyto(winners, class_id, where=rival > best)
        np.maximum(best, rival, out=best)
    return winners
