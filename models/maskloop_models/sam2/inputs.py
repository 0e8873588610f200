"""The decoder network's inputs: a list of an image's cells, and prompts as points with roles."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from maskloop_core.geometry.mask import Mask, Window
from maskloop_models.encoders import Features
from maskloop_models.sam2.records import GRID, INPUT_PX, LOGIT_GRID, Prompt

BLOCK = 4  # away from the object, one cell stands for a square of this side
PREVIOUS_LIMIT = 32  # as in Meta's predictor
_SKETCH_SLOPE, _SKETCH_EDGE = 4, 0.45  # logits this faint leave SAM2 free to move the edge
_PREVIOUS_SLOPE = 12
_SAMPLES_PER_LOGIT = 3  # along a side


def _quartered(side: int, times: int) -> np.ndarray:
    """Row i lists the flat indices, on a finer grid, of the parts of cell i in the network's order."""
    halvings = [2] * times
    index = np.arange(side * side).reshape(GRID, *halvings, GRID, *halvings)
    rows_and_columns = [axis + offset for axis in range(times + 1) for offset in (0, times + 1)]
    return index.transpose(rows_and_columns).reshape(GRID * GRID, -1)


_CELLS = np.arange(GRID * GRID).reshape(GRID, GRID)
_MEDIUM_OF_CELL = _quartered(2 * GRID, 1)
LOGITS_OF_CELL = _quartered(LOGIT_GRID, 2)


class Cells(NamedTuple):
    ids: np.ndarray  # (N,): flat indices on the 64x64 grid
    counts: np.ndarray  # (N,): how many cells each stands for


class _Role(IntEnum):
    NEGATIVE, POSITIVE, TOP_LEFT, BOTTOM_RIGHT, PADDING = range(5)


def cells_around(window: Window, block: int = BLOCK) -> Cells:
    """Every cell of a window of whole blocks, and one delegate for each block outside it."""
    delegates = _delegates(block)
    outside = np.ones(delegates.shape, bool)
    outside[Window(*(edge // block for edge in window)).slices] = False
    near, far = _CELLS[window.slices].ravel(), delegates[outside]
    return Cells(np.concatenate([near, far]), np.repeat([1, block**2], [len(near), len(far)]))


@cache
def _delegates(block: int) -> np.ndarray:
    """Their places vary from block to block, so that they cannot fall in step with rows of plants."""
    rows, columns = np.mgrid[: GRID // block, : GRID // block]
    return _CELLS[block * rows + (rows + columns) % block, block * columns + (2 * columns + rows) % block]


def cell_inputs(features: Features, cells: Cells) -> tuple[np.ndarray, ...]:
    """Return the network's first five inputs, for a batch of one or for cells shaped (B, N)."""
    ids, counts = np.atleast_2d(*cells)

    def take(level: str, indices: np.ndarray, width: int) -> np.ndarray:
        rows = features[level].reshape(-1, features[level].shape[-1])
        return rows.take(indices, axis=0).reshape(len(ids), -1, width)

    return (
        ids,
        np.log(counts, dtype=np.float32),
        take("coarse", ids, 256),
        take("medium", _MEDIUM_OF_CELL[ids], 4 * 64),
        take("fine", LOGITS_OF_CELL[ids], 4 * 32),
    )


def starting_logits(prompt: Prompt, size_hw: tuple[int, int]) -> np.ndarray | None:
    """Pass the prompt's previous mask or sketch off as an answer, (256, 256), for SAM2 to correct."""
    if prompt.previous:
        return _PREVIOUS_SLOPE * (_coverage(prompt.previous, size_hw) - 0.5)
    if prompt.sketch is None:
        return None
    chances = cv2.resize(prompt.sketch, (LOGIT_GRID, LOGIT_GRID), interpolation=cv2.INTER_CUBIC)
    return _SKETCH_SLOPE * (chances.clip(0, 1) - _SKETCH_EDGE)


def _coverage(mask: Mask, size_hw: tuple[int, int]) -> np.ndarray:
    """Return the share of each logit's pixels that a mask covers, (256, 256)."""
    scale = np.array(size_hw[::-1] * 2) / LOGIT_GRID
    x0, y0, x1, y1 = np.clip(mask.box_xyxy / scale, 0, LOGIT_GRID)
    logits = Window(int(x0), int(y0), math.ceil(x1), math.ceil(y1))
    pixels = Window(*np.rint(logits * scale).astype(int).tolist())
    coverage = np.zeros((LOGIT_GRID, LOGIT_GRID), np.float32)
    if min(pixels.size_hw) > 0:
        step = max(1, int(scale.min()) // _SAMPLES_PER_LOGIT)
        sampled = mask.within(pixels)[step // 2 :: step, step // 2 :: step].astype(np.float32)
        coverage[logits.slices] = cv2.resize(sampled, logits.size_hw[::-1], interpolation=cv2.INTER_AREA)
    return coverage


def previous_inputs(masks: Sequence[np.ndarray | None], cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's next two inputs: the logits that each prompt corrects, and whether it has any."""
    logits = np.zeros((len(masks), cell_count, LOGITS_OF_CELL.shape[1]), np.float32)
    for row, mask in zip(logits, masks, strict=True):
        if mask is not None:
            row[:] = mask.reshape(row.shape).clip(-PREVIOUS_LIMIT, PREVIOUS_LIMIT)
    return logits, np.array([[mask is not None] for mask in masks], np.float32)


def prompt_inputs(
    prompts: Sequence[Prompt], size_hw: tuple[int, int], frequencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's last two inputs, for prompts of one length.

    The Fourier features are computed here because bf16 would round a coordinate by several pixels.
    """
    xy = np.array([prompt.corners_and_points for prompt in prompts]) / size_hw[::-1] + 0.5 / INPUT_PX
    angles = 2 * np.pi * (2 * xy - 1) @ frequencies
    points = np.zeros((len(prompts), xy.shape[1] + 1, 2 * frequencies.shape[1]), np.float32)
    points[:, :-1] = np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)
    return points, np.array([_roles(prompt) for prompt in prompts], np.int64)


def _roles(prompt: Prompt) -> list[_Role]:
    corners = [_Role.TOP_LEFT, _Role.BOTTOM_RIGHT] if prompt.box_xyxy else []
    return [*corners, *(_Role.POSITIVE if on else _Role.NEGATIVE for on in prompt.positive), _Role.PADDING]
