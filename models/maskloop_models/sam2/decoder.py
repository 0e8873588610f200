"""From features and prompts to masks, whichever runtime does the work."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskloop_core.mask import Mask, Window
from maskloop_models.sam2.inputs import BLOCK, LOGITS_OF_CELL, Cells, cell_inputs, cells_around, prompt_inputs
from maskloop_models.sam2.masks import logits_to_mask
from maskloop_models.sam2.records import GRID, LOGIT_GRID, Features, Graph, Prompt, ScoredMask

_WHOLE = Window(0, 0, GRID, GRID)
_BOX_MARGIN_CELLS, _POINT_MARGIN_CELLS = 2, 8
# Meta's test of whether the single mask can be trusted: moving the threshold barely changes its area.
_STABILITY_SHIFT, _STABLE_SHARE = 0.05, 0.98


@dataclass(frozen=True, slots=True)
class Decoder:
    graph: Graph
    frequencies: np.ndarray  # (2, 128), of the points' Fourier features
    batch_size: int | None = None  # if set, whole images are decoded in batches, as suits a GPU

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
        margin = _BOX_MARGIN_CELLS if prompt.box_xyxy else _POINT_MARGIN_CELLS
        while True:
            window = window_around(extent_xy, margin)
            cells = cells_around(window)
            [(logits, score)] = self._predict(features, size_hw, [prompt], cells)
            rows, columns = np.divmod(cells.ids[np.flatnonzero(logits > 0) // LOGITS_OF_CELL.shape[1]], GRID)
            if rows.size:
                found_xy = np.array([[columns.min(), rows.min()], [columns.max(), rows.max()]]) + 0.5
                needed = window_around(found_xy, 1)
                if window.intersection(needed) != needed:
                    extent_xy, margin = np.vstack([extent_xy, found_xy]), margin + _BOX_MARGIN_CELLS
                    continue
            return ScoredMask(_to_mask(logits, cells, window, size_hw, prompt), score)

    def _decode_in_batches(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt], batch_size: int
    ) -> list[ScoredMask]:
        by_length = defaultdict(list)
        for prompt in prompts:
            by_length[len(prompt.corners_and_points)].append(prompt)
        cells, masks = cells_around(_WHOLE), {}
        for alike in by_length.values():
            for start in range(0, len(alike), batch_size):
                batch = alike[start : start + batch_size]
                for prompt, (logits, score) in zip(
                    batch, self._predict(features, size_hw, batch, cells), strict=True
                ):
                    masks[prompt] = ScoredMask(_to_mask(logits, cells, _WHOLE, size_hw, prompt), score)
        return [masks[prompt] for prompt in prompts]

    def _predict(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt], cells: Cells
    ) -> list[tuple[np.ndarray, float]]:
        logits, scores = self.graph(
            *cell_inputs(features, cells), *prompt_inputs(prompts, size_hw, self.frequencies)
        )
        chosen = map(choose_candidate, prompts, logits, scores)
        return [(logits[index, best], float(scores[index, best])) for index, best in enumerate(chosen)]


def window_around(points_xy: np.ndarray, margin: float) -> Window:
    """Return the whole blocks that hold some points and a margin. All three are measured in cells."""
    low = np.clip(np.floor((points_xy.min(axis=0) - margin) / BLOCK) * BLOCK, 0, GRID - BLOCK)
    high = np.clip(np.ceil((points_xy.max(axis=0) + margin) / BLOCK) * BLOCK, BLOCK, GRID)
    return Window(*map(int, low), *map(int, high))


def choose_candidate(prompt: Prompt, logits: np.ndarray, scores: np.ndarray) -> int:
    """Candidate 0 answers a prompt that is clear. The other three are readings of one that is not."""
    sure, possible = (np.count_nonzero(logits[0] > shift) for shift in (_STABILITY_SHIFT, -_STABILITY_SHIFT))
    if not prompt.is_ambiguous and sure >= _STABLE_SHARE * possible:
        return 0
    return 1 + int(scores[1:].argmax())


def _to_mask(
    logits: np.ndarray, cells: Cells, window: Window, size_hw: tuple[int, int], prompt: Prompt
) -> Mask:
    grid = np.empty((LOGIT_GRID, LOGIT_GRID), np.float32)
    grid.ravel()[LOGITS_OF_CELL[cells.ids].ravel()] = logits
    filled = Window(*(edge * LOGIT_GRID // GRID for edge in window))
    return logits_to_mask(grid[filled.slices], filled[:2], size_hw, prompt)
