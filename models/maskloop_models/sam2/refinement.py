"""Getting the most out of a prompt: which of SAM2's answers to take, and making each click count."""

from typing import NamedTuple

import numpy as np

from maskloop_models.sam2.inputs import LOGITS_OF_CELL, Cells
from maskloop_models.sam2.records import LOGIT_GRID, Prompt

# Meta's test of whether the single mask can be trusted: moving the threshold barely changes its area.
STABILITY_SHIFT, _STABLE_SHARE = 0.05, 0.98
_REPLAYED_STAGES = 3  # replaying every click saves no more of them
_CLICK_LOGIT = 2  # how surely a click's own pixel ends up on its side
_REACH = 0.25  # of a click's correction, in square roots of the mask's area
_RIDGE = 0.05  # bounds the correction where clicks contradict each other


class Bumps(NamedTuple):
    heights: np.ndarray  # one for each click, negative for a negative one
    reach: float  # the Gaussians' standard deviation, in logits


def choose_candidate(prompt: Prompt, logits: np.ndarray, scores: np.ndarray) -> int:
    sure, possible = (np.count_nonzero(logits[0] > shift) for shift in (STABILITY_SHIFT, -STABILITY_SHIFT))
    return candidate_for(prompt, scores, sure, possible)


def candidate_for(prompt: Prompt, scores: np.ndarray, sure: float, possible: float) -> int:
    """Candidate 0 answers a prompt that is clear. The other three are readings of one that is not.

    `sure` and `possible` are the areas of candidate 0 with its threshold shifted up and down.
    """
    if prompt.reading is not None:
        return 1 + prompt.reading
    if not prompt.is_ambiguous and sure >= _STABLE_SHARE * possible:
        return 0
    return 1 + int(scores[1:].argmax())


def stages_of(prompt: Prompt) -> list[Prompt]:
    """Return the prompt as it stood after each of its last few clicks.

    SAM2 was trained to correct its previous mask. Replaying the clicks gives it one, with no state kept.
    """
    if prompt.previous:
        return [prompt]
    count = len(prompt.points_xy)
    earlier = [
        Prompt(prompt.box_xyxy, prompt.points_xy[:clicks], prompt.positive[:clicks])
        for clicks in range(max(count - _REPLAYED_STAGES + 1, 0), count)
        if prompt.box_xyxy or any(prompt.positive[:clicks])
    ]
    return [*earlier, prompt]


def clicks_on_grid(prompt: Prompt, size_hw: tuple[int, int]) -> np.ndarray:
    """Return (clicks, 2) as x and y, where whole numbers are the centres of logits."""
    return np.reshape(prompt.points_xy, (-1, 2)) / size_hw[::-1] * LOGIT_GRID - 0.5


def obeying_clicks(logits: np.ndarray, cells: Cells, prompt: Prompt, size_hw: tuple[int, int]) -> np.ndarray:
    if prompt.is_ambiguous or not prompt.points_xy:
        return logits
    rows, columns = np.divmod(LOGITS_OF_CELL[cells.ids].ravel().astype(np.int32), LOGIT_GRID)
    x, y = clicks_on_grid(prompt, size_hw).astype(np.float32).T[:, :, None]
    squared = (columns.astype(np.float32) - x) ** 2 + (rows.astype(np.float32) - y) ** 2  # (clicks, logits)
    clicked = squared.argmin(axis=1)
    bumps = bumps_for_clicks(prompt, logits[clicked], squared[:, clicked], int(np.count_nonzero(logits > 0)))
    if bumps is None:
        return logits
    shapes = np.exp(squared / (-2 * bumps.reach**2))
    return logits + np.einsum("c,cl->l", bumps.heights.astype(np.float32), shapes)


def bumps_for_clicks(prompt: Prompt, logits: np.ndarray, squared: np.ndarray, area: float) -> Bumps | None:
    """Find the smallest Gaussian bumps that put each click on its side of the mask's edge, if any is needed.

    `logits` are those nearest to the clicks, and `squared` holds each click's squared distance to each.
    """
    signs = np.where(prompt.positive, 1, -1)
    shortfalls = _CLICK_LOGIT - signs * logits
    if prompt.is_ambiguous or (shortfalls <= 0).all():
        return None
    reach = max(1.5, _REACH * area**0.5)
    effects = np.exp(squared.T / (-2 * reach**2)) * np.outer(signs, signs) + _RIDGE * np.eye(len(signs))
    heights = np.zeros(len(signs))
    for _ in range(20):  # coordinate descent, with no height below zero
        for click, effect in enumerate(effects):
            heights[click] = max(0, heights[click] + (shortfalls[click] - effect @ heights) / effect[click])
    return Bumps(signs * heights, reach)
