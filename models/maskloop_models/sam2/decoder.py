"""From features and prompts to masks, whichever runtime does the work."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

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

_BOX_MARGIN_CELLS, _POINT_MARGIN_CELLS = 2, 8
_PROMPTS_ON_DEVICE = 32
_CELLS_IN_BATCH = GRID * GRID
_ABSENT = 1e-30  # the count of a cell that only pads

Item = TypeVar("Item")


@runtime_checkable
class _OnDevice(Protocol):
    def decode_alike(
        self, features: Features, size_hw: tuple[int, int], stages: Sequence[Sequence[Prompt]], refine: bool
    ) -> list[ScoredMask]: ...


class _Answer(NamedTuple):
    logits: np.ndarray  # (16 * cells,)
    score: float


class _Look:
    """A prompt, and the window around it that the decoder sees closely."""

    def __init__(self, prompt: Prompt, size_hw: tuple[int, int], windowed: bool) -> None:
        self.prompt, self.start = prompt, starting_logits(prompt, size_hw)
        self.found: ScoredMask | None = None
        extent_xy = np.array(prompt.corners_and_points) / size_hw[::-1] * GRID
        margin = _POINT_MARGIN_CELLS if prompt.points_xy else _BOX_MARGIN_CELLS
        if prompt.previous:
            mask_xy = np.reshape(prompt.previous.box_xyxy, (2, 2)) / size_hw[::-1] * GRID
            near_clicks_xy = [extent_xy - _BOX_MARGIN_CELLS, extent_xy + _BOX_MARGIN_CELLS]
            extent_xy, margin = np.vstack([*near_clicks_xy, mask_xy]), _BOX_MARGIN_CELLS
        self._cover(extent_xy, margin if windowed else GRID)

    def widen_for(self, logits: np.ndarray) -> bool:
        """Return whether the mask outgrew the window, which then takes it in."""
        covered_xy = _covered_cells_xy(logits, self.cells)
        if not covered_xy.size or _holds(self.window, _window_around(covered_xy, 1)):
            return False
        self._cover(np.vstack([self._extent_xy, covered_xy]), self._margin + _BOX_MARGIN_CELLS)
        return True

    def _cover(self, extent_xy: np.ndarray, margin: int) -> None:
        self._extent_xy, self._margin = extent_xy, margin
        self.window = _window_around(extent_xy, margin)
        self.cells = cells_around(self.window)


@dataclass(frozen=True, slots=True)
class Decoder:
    graph: Graph
    frequencies: np.ndarray  # (2, 128), of the points' Fourier features
    windowed: bool = True  # False makes a CPU look at every cell, as a GPU does
    refine: bool = True  # False answers several clicks as stock SAM2 does: in one pass, right or wrong
    folder: Path | None = None  # where a tuned one came from
    digest: str = ""  # of a tuned one's tensors

    def decode(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt]
    ) -> list[ScoredMask]:
        """Return a mask for each prompt. Both are in pixels of the encoded image, scaled to `size_hw`."""
        if not isinstance(self.graph, _OnDevice):
            return self._decode_nearby(features, size_hw, prompts)
        found: dict[int, ScoredMask] = {}
        for alike in _grouped(range(len(prompts)), lambda index: _shape_of(prompts[index])):
            for start in range(0, len(alike), _PROMPTS_ON_DEVICE):
                batch = alike[start : start + _PROMPTS_ON_DEVICE]
                stages = list(zip(*(self._stages_of(prompts[index]) for index in batch), strict=True))
                found.update(
                    zip(batch, self.graph.decode_alike(features, size_hw, stages, self.refine), strict=True)
                )
        return [found[index] for index in range(len(prompts))]

    def readings(
        self, features: Features, size_hw: tuple[int, int], point_xy: tuple[float, float], reach_cells: float
    ) -> list[ScoredMask]:
        """Return, from one pass, those of a lone point's readings that end within reach of it."""
        prompt = Prompt(None, (point_xy,), (True,))
        window = _window_around(np.array([point_xy]) / size_hw[::-1] * GRID, reach_cells)
        cells = cells_around(window)
        [(candidates, scores)] = self._run(features, size_hw, [prompt], [cells], [None])
        found = (
            _scored_mask(_Answer(logits, float(score)), cells, window, size_hw, prompt)
            for logits, score in zip(candidates[1:], scores[1:], strict=True)
            if (covered_xy := _covered_cells_xy(logits, cells)).size
            and _holds(window, _window_around(covered_xy, 0))
        )
        return [each for each in found if each.mask]

    def _decode_nearby(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt]
    ) -> list[ScoredMask]:
        """Look closely only at a window around each prompt, and widen it until it holds the whole mask."""
        looks = [_Look(prompt, size_hw, self.windowed) for prompt in prompts]
        while pending := [look for look in looks if look.found is None]:
            for alike in _grouped(pending, lambda look: (_shape_of(look.prompt), _padded_count(look.cells))):
                for batch in _in_powers_of_two(alike, _CELLS_IN_BATCH // _padded_count(alike[0].cells)):
                    self._try(features, size_hw, batch)
        return [look.found for look in looks if look.found]

    def _try(self, features: Features, size_hw: tuple[int, int], looks: Sequence[_Look]) -> None:
        """Answer some prompts of one shape, stage by stage, or else widen their windows."""
        cells = [look.cells for look in looks]
        masks = [
            None if look.start is None else look.start.take(LOGITS_OF_CELL[look.cells.ids]) for look in looks
        ]
        answers: dict[int, _Answer] = {}
        outgrown: set[int] = set()
        for stage in zip(*(self._stages_of(look.prompt) for look in looks), strict=True):
            for index, (candidates, scores) in enumerate(self._run(features, size_hw, stage, cells, masks)):
                best = choose_candidate(stage[index], candidates, scores)
                logits = candidates[best]
                if self.refine:
                    logits = obeying_clicks(logits, cells[index], stage[index], size_hw)
                masks[index], answers[index] = logits, _Answer(logits, float(scores[best]))
                if index not in outgrown and looks[index].widen_for(logits):
                    outgrown.add(index)
            if len(outgrown) == len(looks):
                return
        for index, look in enumerate(looks):
            if index not in outgrown:
                look.found = _scored_mask(answers[index], look.cells, look.window, size_hw, look.prompt)

    def _stages_of(self, prompt: Prompt) -> list[Prompt]:
        return stages_of(prompt) if self.refine else [prompt]

    def _run(
        self,
        features: Features,
        size_hw: tuple[int, int],
        prompts: Sequence[Prompt],
        cells: Sequence[Cells],
        masks: Sequence[np.ndarray | None],
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each prompt's four candidates, over its own cells, and their scores."""
        count, per_cell = _padded_count(cells[0]), LOGITS_OF_CELL.shape[1]
        ids, counts = np.zeros((len(cells), count), np.int64), np.full((len(cells), count), _ABSENT)
        for row, each in enumerate(cells):
            ids[row, : len(each.ids)], counts[row, : len(each.ids)] = each
        previous = [None if mask is None else np.resize(mask, count * per_cell) for mask in masks]
        candidates, scores = self.graph(
            *cell_inputs(features, Cells(ids, counts)),
            *previous_inputs(previous, count),
            *prompt_inputs(prompts, size_hw, self.frequencies),
        )
        return [
            (candidates[row, :, : len(each.ids) * per_cell], scores[row]) for row, each in enumerate(cells)
        ]


def _shape_of(prompt: Prompt) -> Hashable:
    return prompt.box_xyxy is None, len(prompt.points_xy), len(stages_of(prompt))


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> Iterable[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _padded_count(cells: Cells) -> int:
    """Round up to one of four sizes in each octave, since OpenVINO keeps 2 MB of kernels for every shape."""
    step = 1 << (len(cells.ids).bit_length() - 3)
    return -(-len(cells.ids) // step) * step


def _in_powers_of_two(items: Sequence[Item], at_most: int) -> Iterator[Sequence[Item]]:
    while items:
        size = 1 << (min(len(items), at_most).bit_length() - 1)
        yield items[:size]
        items = items[size:]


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
