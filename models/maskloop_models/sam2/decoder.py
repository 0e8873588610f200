"""From features and prompts to masks, whichever runtime does the work."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskloop_core.mask import Mask, Window
from maskloop_models.sam2.inputs import (
    BLOCK,
    LOGITS_OF_CELL,
    Cells,
    cell_inputs,
    cells_around,
    previous_inputs,
    prompt_inputs,
)
from maskloop_models.sam2.masks import logits_to_mask
from maskloop_models.sam2.records import GRID, LOGIT_GRID, Features, Graph, Prompt, ScoredMask
from maskloop_models.sam2.refinement import choose_candidate, obeying_clicks, stages_of

_WHOLE = Window(0, 0, GRID, GRID)
_BOX_MARGIN_CELLS, _POINT_MARGIN_CELLS = 2, 8


@dataclass(frozen=True, slots=True)
class Decoder:
    graph: Graph
    frequencies: np.ndarray  # (2, 128), of the points' Fourier features
    batch_size: int | None = None  # if set, whole images are decoded in batches, as suits a GPU
    refine: bool = True  # False answers several clicks as stock SAM2 does: in one pass, right or wrong

    def decode(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt]
    ) -> list[ScoredMask]:
        """Return a mask for each prompt. Both are in pixels of the encoded image, scaled to `size_hw`."""
        if self.batch_size:
            return self._decode_in_batches(features, size_hw, prompts, self.batch_size)
        return [self._decode_nearby(features, size_hw, prompt) for prompt in prompts]

    def _decode_nearby(self, features: Features, size_hw: tuple[int, int], prompt: Prompt) -> ScoredMask:
        """Look closely only at a window around the prompt, and widen it until it holds the whole mask."""
        extent_xy = np.array(prompt.corners_and_points) / size_hw[::-1] * GRID
        margin = _POINT_MARGIN_CELLS if prompt.points_xy else _BOX_MARGIN_CELLS
        while True:
            window = _window_around(extent_xy, margin)
            cells = cells_around(window)
            [(logits, score)] = self._predict(features, size_hw, [prompt], cells)
            covered_xy = _covered_cells_xy(logits, cells)
            if not covered_xy.size or _holds(window, _window_around(covered_xy, 1)):
                return ScoredMask(_to_mask(logits, cells, window, size_hw, prompt), score)
            extent_xy, margin = np.vstack([extent_xy, covered_xy]), margin + _BOX_MARGIN_CELLS

    def _decode_in_batches(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt], batch_size: int
    ) -> list[ScoredMask]:
        by_shape = defaultdict(list)
        for prompt in prompts:
            by_shape[len(prompt.corners_and_points), len(stages_of(prompt))].append(prompt)
        cells, masks = cells_around(_WHOLE), {}
        for alike in by_shape.values():
            for start in range(0, len(alike), batch_size):
                batch = alike[start : start + batch_size]
                answers = self._predict(features, size_hw, batch, cells)
                for prompt, (logits, score) in zip(batch, answers, strict=True):
                    masks[prompt] = ScoredMask(_to_mask(logits, cells, _WHOLE, size_hw, prompt), score)
        return [masks[prompt] for prompt in prompts]

    def _predict(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt], cells: Cells
    ) -> list[tuple[np.ndarray, float]]:
        """Return the logits of the cells, and a score, for each of some prompts of one shape."""
        image = cell_inputs(features, cells)
        answers: list[tuple[np.ndarray, float]] = []
        for stage in zip(*map(stages_of, prompts), strict=True) if self.refine else [tuple(prompts)]:
            previous = previous_inputs([logits for logits, _ in answers] or [None], len(cells.ids))
            outputs = self.graph(*image, *previous, *prompt_inputs(stage, size_hw, self.frequencies))
            answers = []
            for prompt, candidates, scores in zip(stage, *outputs, strict=True):
                best = choose_candidate(prompt, candidates, scores)
                logits = candidates[best]
                if self.refine:
                    logits = obeying_clicks(logits, cells, prompt, size_hw)
                answers.append((logits, float(scores[best])))
        return answers


def _window_around(points_xy: np.ndarray, margin: float) -> Window:
    """Return the whole blocks that hold some points and a margin. All three are measured in cells."""
    low = np.clip(np.floor((points_xy.min(axis=0) - margin) / BLOCK) * BLOCK, 0, GRID - BLOCK)
    high = np.clip(np.ceil((points_xy.max(axis=0) + margin) / BLOCK) * BLOCK, BLOCK, GRID)
    return Window(*map(int, low), *map(int, high))


def _holds(outer: Window, inner: Window) -> bool:
    return outer.intersection(inner) == inner


def _covered_cells_xy(logits: np.ndarray, cells: Cells) -> np.ndarray:
    """Return the centres, (count, 2), of the cells that the mask touches."""
    rows, columns = np.divmod(cells.ids[(logits > 0).reshape(len(cells.ids), -1).any(axis=1)], GRID)
    return np.column_stack([columns, rows]) + 0.5


def _to_mask(
    logits: np.ndarray, cells: Cells, window: Window, size_hw: tuple[int, int], prompt: Prompt
) -> Mask:
    grid = np.empty((LOGIT_GRID, LOGIT_GRID), np.float32)
    grid.ravel()[LOGITS_OF_CELL[cells.ids].ravel()] = logits
    filled = Window(*(edge * LOGIT_GRID // GRID for edge in window))
    return logits_to_mask(grid[filled.slices], filled[:2], size_hw, prompt)
