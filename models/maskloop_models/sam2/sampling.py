"""What the decoder is tuned on: objects being clicked by a simulated labeller, one click at a time.

Everything here is measured on SAM2's 256x256 grid of logits.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.rescaling import resampled
from maskloop_models.encoders import Features
from maskloop_models.sam2.clicker import with_next_click
from maskloop_models.sam2.inputs import LOGITS_OF_CELL, Cells, starting_logits
from maskloop_models.sam2.records import GRID, INPUT_PX, LOGIT_GRID, Example, Prompt

GRID_HW = LOGIT_GRID, LOGIT_GRID
CELLS_PER_SAMPLE = 384  # of 4,096, so that a step costs a tenth
_MAX_IMAGES = 64  # their features take 8 MB each
_MAX_PROMPT_POINTS = 6
_GOOD_IOU = 0.85
_PROPOSAL_SHARE = 0.4
_BOX_SHARE = 0.45  # of the others
_BOX_JITTER = 0.05  # of its size
_FEEDBACK_SHARE = 0.8  # a replay starts with several clicks and no mask, so that is practised too
_SURPRISE_SHARE = 0.6


class ProposedPrompt(NamedTuple):
    """A prompt as a detector sends it, and the object that it should give."""

    example: Example
    prompt: Prompt  # in the example's pixels
    mask: Mask


@dataclass(frozen=True, slots=True)
class ClickSample:
    features: Features
    cover: np.ndarray  # (256, 256) uint8: how much of each logit's square the object fills
    cells: Cells
    prompt: Prompt
    previous: np.ndarray | None = None  # the logits that the last click corrects

    def truth(self) -> np.ndarray:
        """Return the wanted probability for each logit of the cells."""
        return self.cover.ravel()[LOGITS_OF_CELL[self.cells.ids].ravel()] / np.float32(255)


class ClickSampler:
    """Objects that are still wrong come back with one more click, as they would in the editor."""

    def __init__(
        self, examples: Sequence[Example], proposals: Sequence[ProposedPrompt], rng: np.random.Generator
    ) -> None:
        chosen = (examples[index] for index in rng.permutation(len(examples))[:_MAX_IMAGES].tolist())
        self._objects = [(example, mask) for example in chosen for mask in example.masks if mask]
        if not self._objects:
            raise MaskloopError("There are no masks to tune SAM2's decoder on; label some objects first.")
        self._waiting: dict[int, list[ClickSample]] = defaultdict(list)  # by the length of the prompt
        self._proposals, self._rng = proposals, rng

    def take(self, count: int) -> list[ClickSample]:
        """Return samples whose prompts have one length."""
        while not (ready := [length for length, queue in self._waiting.items() if len(queue) >= count]):
            is_proposed = self._proposals and self._rng.random() < _PROPOSAL_SHARE
            self._enqueue(self._proposed() if is_proposed else self._begin())
        queue = self._waiting[max(ready)]
        return [queue.pop(0) for _ in range(count)]

    def follow_up(self, sample: ClickSample, logits: np.ndarray, iou: float) -> None:
        length, rng = len(sample.prompt.corners_and_points), self._rng
        if iou >= _GOOD_IOU and length <= 2 and rng.random() < _SURPRISE_SHARE:
            sample = replace(sample, cover=_with_surprise(sample.cover, rng))
        elif iou >= _GOOD_IOU or length >= _MAX_PROMPT_POINTS:
            return
        prompt = with_next_click(sample.prompt, _outline(sample.cover), _filled_in(logits, sample.cells), rng)
        self._enqueue(
            replace(sample, prompt=prompt, previous=logits if rng.random() < _FEEDBACK_SHARE else None)
        )

    def _begin(self) -> ClickSample:
        rng = self._rng
        example, mask = self._objects[rng.integers(len(self._objects))]
        cover = _cover(mask, example.size_hw)
        outline = _outline(cover)
        if rng.random() < _BOX_SHARE:
            size_xyxy = np.tile(outline.box_xyxy.size_hw[::-1], 2)
            prompt = Prompt(
                tuple(outline.box_xyxy + rng.normal(0, _BOX_JITTER * rng.random(), 4) * size_xyxy)
            )
        else:
            prompt = with_next_click(None, outline, EMPTY_MASK, rng)
        return ClickSample(example.features, cover, _sample_cells(cover, prompt, rng), prompt)

    def _proposed(self) -> ClickSample:
        example, prompt, mask = self._proposals[int(self._rng.integers(len(self._proposals)))]
        assert prompt.box_xyxy is not None
        cover, start = _cover(mask, example.size_hw), starting_logits(prompt, example.size_hw)
        boxed = Prompt(tuple(np.divide(prompt.box_xyxy, example.size_hw[::-1] * 2) * LOGIT_GRID))
        if start is None:
            return ClickSample(example.features, cover, _sample_cells(cover, boxed, self._rng), boxed)
        cells = _sample_cells(cover | (start > 0), boxed, self._rng)
        return ClickSample(example.features, cover, cells, boxed, start.take(LOGITS_OF_CELL[cells.ids]))

    def _enqueue(self, sample: ClickSample) -> None:
        self._waiting[len(sample.prompt.corners_and_points)].append(sample)


def _cover(mask: Mask, size_hw: tuple[int, int]) -> np.ndarray:
    input_hw = INPUT_PX, INPUT_PX
    pixels = resampled(mask, size_hw, input_hw).to_array(input_hw).view(np.uint8) * 255
    cover = cv2.resize(pixels, GRID_HW, interpolation=cv2.INTER_AREA)
    if not cover.any():  # too small to resample
        row, column = np.minimum(np.array(mask.box_xyxy[1::-1]) * LOGIT_GRID // size_hw, LOGIT_GRID - 1)
        cover[row, column] = 1
    return cover


def _outline(cover: np.ndarray) -> Mask:
    return Mask.from_array(cover >= min(128, cover.max()))


def _with_surprise(cover: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a bulge or take a bite. A decoder that knew its few objects by heart would stop heeding clicks."""
    inside = _outline(cover).to_array(GRID_HW).view(np.uint8)
    rows, columns = np.nonzero(inside - cv2.erode(inside, np.ones((3, 3), np.uint8), borderValue=[0]))
    spot = rng.integers(len(rows))
    size = np.count_nonzero(inside) ** 0.5 * rng.uniform(0.5, 1.2, 2)
    ellipse = (float(columns[spot]), float(rows[spot])), size.tolist(), rng.uniform(0, 180)
    changed = cv2.ellipse(cover.copy(), ellipse, [255 * int(rng.integers(2))], cv2.FILLED)
    return changed if changed.any() else cover


def _sample_cells(cover: np.ndarray, prompt: Prompt, rng: np.random.Generator) -> Cells:
    """Favour the cells near the object. Priority sampling gives counts that keep sums over cells unbiased."""
    step = LOGIT_GRID // GRID
    outside = cover.reshape(GRID, step, GRID, step).max(axis=(1, 3)) == 0
    distance = cv2.distanceTransform(outside.view(np.uint8), cv2.DIST_L2, 3)
    reach = max(2, 0.3 * np.count_nonzero(~outside) ** 0.5)
    importance = (1 + (distance / reach) ** 2) ** -1.5 + 0.01
    columns, rows = np.clip(np.array(prompt.corners_and_points) // step, 0, GRID - 1).astype(int).T
    importance[rows, columns] = 1000
    priority = importance.ravel() / (1 - rng.random(GRID * GRID))
    order = np.argpartition(-priority, CELLS_PER_SAMPLE)
    ids = np.sort(order[:CELLS_PER_SAMPLE])
    return Cells(ids, np.maximum(1, priority[order[CELLS_PER_SAMPLE]] / importance.ravel()[ids]))


def _filled_in(logits: np.ndarray, cells: Cells) -> Mask:
    """Give each cell that was not sampled the answer of the nearest one that was."""
    unsampled = np.ones((GRID, GRID), np.uint8)
    unsampled.ravel()[cells.ids] = 0
    # OpenCV numbers the sampled cells from 1 in raster order, which is the order of `cells.ids`.
    _, nearest = cv2.distanceTransformWithLabels(unsampled, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    grid = np.empty(GRID_HW, bool)
    grid.ravel()[LOGITS_OF_CELL] = (logits > 0).reshape(len(cells.ids), -1)[nearest.ravel().astype(int) - 1]
    return Mask.from_array(grid)
