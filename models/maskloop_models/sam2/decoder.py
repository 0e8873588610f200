"""From features and prompts to masks, whichever runtime does the work."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from maskloop_core.geometry.mask import Window
from maskloop_models.encoders import Features
from maskloop_models.runtimes import Graph
from maskloop_models.sam2.inputs import (
    BLOCK,
    LOGITS_OF_CELL,
    Cells,
    cell_inputs,
    cells_around,
    previous_inputs,
    prompt_inputs,
    starting_logits,
)
from maskloop_models.sam2.masks import logits_to_mask
from maskloop_models.sam2.records import GRID, LOGIT_GRID, Prompt, ScoredMask
from maskloop_models.sam2.refinement import choose_candidate, obeying_clicks, stages_of

_WHOLE = Window(0, 0, GRID, GRID)
_BOX_MARGIN_CELLS, _POINT_MARGIN_CELLS = 2, 8


class _Answer(NamedTuple):
    logits: np.ndarray  # (16 * cells,)
    score: float


@dataclass(frozen=True, slots=True)
class Decoder:
    graph: Graph
    frequencies: np.ndarray  # (2, 128), of the points' Fourier features
    batch_size: int | None = None  # if set, whole images are decoded in batches, as suits a GPU
    refine: bool = True  # False answers several clicks as stock SAM2 does: in one pass, right or wrong
    folder: Path | None = None  # where a tuned one came from
    digest: str = ""  # of a tuned one's tensors

    def decode(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt]
    ) -> list[ScoredMask]:
        """Return a mask for each prompt. Both are in pixels of the encoded image, scaled to `size_hw`."""
        if self.batch_size:
            return self._decode_in_batches(features, size_hw, prompts, self.batch_size)
        return [self._decode_nearby(features, size_hw, prompt) for prompt in prompts]

    def readings(
        self, features: Features, size_hw: tuple[int, int], point_xy: tuple[float, float], reach_cells: float
    ) -> list[ScoredMask]:
        """Return, from one pass, those of a lone point's readings that end within reach of it."""
        prompt = Prompt(None, (point_xy,), (True,))
        window = _window_around(np.array([point_xy]) / size_hw[::-1] * GRID, reach_cells)
        cells = cells_around(window)
        [candidates], [scores] = self.graph(
            *cell_inputs(features, cells),
            *previous_inputs([None], len(cells.ids)),
            *prompt_inputs([prompt], size_hw, self.frequencies),
        )
        found = (
            _scored_mask(_Answer(logits, float(score)), cells, window, size_hw, prompt)
            for logits, score in zip(candidates[1:], scores[1:], strict=True)
            if (covered_xy := _covered_cells_xy(logits, cells)).size
            and _holds(window, _window_around(covered_xy, 0))
        )
        return [each for each in found if each.mask]

    def _decode_nearby(self, features: Features, size_hw: tuple[int, int], prompt: Prompt) -> ScoredMask:
        """Look closely only at a window around the prompt, and widen it until it holds the whole mask."""
        extent_xy = np.array(prompt.corners_and_points) / size_hw[::-1] * GRID
        margin = _POINT_MARGIN_CELLS if prompt.points_xy else _BOX_MARGIN_CELLS
        if prompt.previous:
            mask_xy = np.reshape(prompt.previous.box_xyxy, (2, 2)) / size_hw[::-1] * GRID
            near_clicks_xy = [extent_xy - _BOX_MARGIN_CELLS, extent_xy + _BOX_MARGIN_CELLS]
            extent_xy, margin = np.vstack([*near_clicks_xy, mask_xy]), _BOX_MARGIN_CELLS
        start = starting_logits(prompt, size_hw)
        while True:
            window = _window_around(extent_xy, margin)
            cells = cells_around(window)
            for [answer] in self._stages(features, size_hw, [prompt], [start], cells):
                covered_xy = _covered_cells_xy(answer.logits, cells)
                if covered_xy.size and not _holds(window, _window_around(covered_xy, 1)):
                    break
            else:
                return _scored_mask(answer, cells, window, size_hw, prompt)
            extent_xy, margin = np.vstack([extent_xy, covered_xy]), margin + _BOX_MARGIN_CELLS

    def _decode_in_batches(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt], batch_size: int
    ) -> list[ScoredMask]:
        by_shape = defaultdict(list)
        for index, prompt in enumerate(prompts):
            by_shape[len(prompt.corners_and_points), len(stages_of(prompt))].append(index)
        cells, masks = cells_around(_WHOLE), {}
        for alike in by_shape.values():
            for start in range(0, len(alike), batch_size):
                batch = alike[start : start + batch_size]
                chosen = [prompts[index] for index in batch]
                starts = [starting_logits(prompt, size_hw) for prompt in chosen]
                *_, answers = self._stages(features, size_hw, chosen, starts, cells)
                for index, answer in zip(batch, answers, strict=True):
                    masks[index] = _scored_mask(answer, cells, _WHOLE, size_hw, prompts[index])
        return [masks[index] for index in range(len(prompts))]

    def _stages(
        self,
        features: Features,
        size_hw: tuple[int, int],
        prompts: Sequence[Prompt],
        starts: Sequence[np.ndarray | None],
        cells: Cells,
    ) -> Iterator[list[_Answer]]:
        """Answer some prompts of one shape, stage by stage. The last answers are the final ones."""
        image = cell_inputs(features, cells)
        masks = [None if start is None else start.take(LOGITS_OF_CELL[cells.ids]) for start in starts]
        for stage in zip(*map(stages_of, prompts), strict=True) if self.refine else [tuple(prompts)]:
            # One blank serves the whole batch, whose prompts can then share the first layer's work.
            previous = previous_inputs(masks if any(m is not None for m in masks) else [None], len(cells.ids))
            outputs = self.graph(*image, *previous, *prompt_inputs(stage, size_hw, self.frequencies))
            answers = []
            for prompt, candidates, scores in zip(stage, *outputs, strict=True):
                best = choose_candidate(prompt, candidates, scores)
                logits = candidates[best]
                if self.refine:
                    logits = obeying_clicks(logits, cells, prompt, size_hw)
                answers.append(_Answer(logits, float(scores[best])))
            yield answers
            masks = [answer.logits for answer in answers]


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


def _scored_mask(
    answer: _Answer, cells: Cells, window: Window, size_hw: tuple[int, int], prompt: Prompt
) -> ScoredMask:
    grid = np.empty((LOGIT_GRID, LOGIT_GRID), np.float32)
    grid.ravel()[LOGITS_OF_CELL[cells.ids].ravel()] = answer.logits
    filled = Window(*(edge * LOGIT_GRID // GRID for edge in window))
    return ScoredMask(logits_to_mask(grid[filled.slices], filled[:2], size_hw, prompt), answer.score)
