"""A simulated labeller, who clicks until the mask is good enough. It scores a decoder.

The first click is in the middle of the object and each later one in the middle of the largest error,
as is usual in work on interactive segmentation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import cv2
import numpy as np

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.progress import Progress, silent
from maskloop_models.encoders import Features
from maskloop_models.sam2.decoder import Decoder
from maskloop_models.sam2.records import INPUT_PX, Example, Prompt

GOOD_IOU = 0.8
MAX_CLICKS = 10  # an object that is not good by then counts as this many


@dataclass(frozen=True, slots=True)
class ClickScores:
    """Means over objects."""

    clicks: float
    box_iou: float  # of the mask that the true box prompts
    box_gestures: float  # that box, and the clicks that correct its mask

    def no_worse_than(self, other: "ClickScores") -> bool:
        """Compare the work of outlining each object twice, from a click and from a box."""
        return self.clicks + self.box_gestures <= other.clicks + other.box_gestures


def evaluate_decoder(
    decoder: Decoder, examples: Sequence[Example], *, max_objects: int = 200, progress: Progress = silent
) -> ClickScores:
    """Try clicks and a box on each object, or on an even spread of each image's objects if there are many."""
    rows = []
    for features, size_hw, truth in _spread(examples, max_objects):
        progress("Evaluating the decoder", 0, 0)
        [boxed] = decoder.decode(features, size_hw, [box := Prompt(truth.box_xyxy)])
        iou = boxed.mask.iou(truth)
        needed = partial(clicks_needed, decoder, features, size_hw, truth)
        rows.append((needed(), iou, 1 if iou >= GOOD_IOU else 1 + needed(prompt=box, shown=boxed.mask)))
    if not rows:
        raise MaskloopError("There are no masks to evaluate SAM2's decoder on; label some objects first.")
    return ClickScores(*map(fmean, zip(*rows, strict=True)))


def clicks_needed(
    decoder: Decoder,
    features: Features,
    size_hw: tuple[int, int],
    truth: Mask,
    good_iou: float = GOOD_IOU,
    prompt: Prompt | None = None,
    shown: Mask = EMPTY_MASK,
) -> int:
    """Count the clicks from nothing, or from a prompt and the mask that it gave."""
    for clicks in range(1, MAX_CLICKS):
        prompt = with_next_click(prompt, truth, shown)
        shown = decoder.decode(features, size_hw, [prompt])[0].mask
        if shown.iou(truth) >= good_iou:
            return clicks
    return MAX_CLICKS


def with_next_click(
    prompt: Prompt | None, truth: Mask, shown: Mask, rng: np.random.Generator | None = None
) -> Prompt:
    """Add the click that corrects `shown`. With `rng` it lands anywhere well inside the error."""
    box_xyxy, points_xy, positive = (
        (prompt.box_xyxy, prompt.points_xy, prompt.positive) if prompt else (None, (), ())
    )
    window = (truth | shown).box_xyxy
    wanted, got = truth.within(window), shown.within(window)
    depth = np.maximum(_depth(wanted & ~got), _depth(got & ~wanted))
    for x, y in points_xy:
        if window.x0 <= x < window.x1 and window.y0 <= y < window.y1:
            depth[int(y - window.y0), int(x - window.x0)] = 0  # nobody clicks one pixel twice
    pixel = rng.choice(np.flatnonzero(depth >= 0.6 * depth.max())) if rng else depth.argmax()
    row, column = divmod(int(pixel), depth.shape[1])
    click_xy = window.x0 + column + 0.5, window.y0 + row + 0.5
    return Prompt(box_xyxy, (*points_xy, click_xy), (*positive, bool(wanted[row, column])))


def _depth(region: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the region's edge."""
    return cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]


def _spread(
    examples: Sequence[Example], max_objects: int
) -> Iterator[tuple[Features, tuple[int, int], Mask]]:
    """Yield objects at no more than SAM2's own resolution, beyond which they only cost time."""
    chosen = _evenly(len(examples), max_objects)
    for index in chosen:
        features, size_hw, masks = examples[index]
        scale = min(1, INPUT_PX / min(size_hw))
        small_hw = round(size_hw[0] * scale), round(size_hw[1] * scale)
        for number in _evenly(len(masks), max_objects // len(chosen)):
            if mask := resampled(masks[number], size_hw, small_hw):
                yield features, small_hw, mask


def _evenly(count: int, at_most: int) -> list[int]:
    return np.linspace(0, count, min(count, at_most), endpoint=False).astype(int).tolist()
