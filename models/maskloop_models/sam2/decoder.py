"""From features and prompts to masks, whichever runtime does the work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskloop_core.mask import Window
from maskloop_models.sam2.encoder import Graph
from maskloop_models.sam2.masks import logits_to_mask
from maskloop_models.sam2.records import GRID, INPUT_PX, Features, Prompt, ScoredMask

_WHOLE = Window(0, 0, GRID, GRID)


@dataclass(frozen=True, slots=True)
class Decoder:
    graph: Graph
    frequencies: np.ndarray

    def decode(
        self, features: Features, size_hw: tuple[int, int], prompts: Sequence[Prompt]
    ) -> list[ScoredMask]:
        return [self._decode(features, size_hw, prompt) for prompt in prompts]

    def _decode(self, features: Features, size_hw: tuple[int, int], prompt: Prompt) -> ScoredMask:
        xy = np.array(prompt.corners_and_points) / size_hw[::-1]
        window = _WHOLE
        if prompt.box_xyxy:
            low = np.clip((xy.min(0) * GRID - 2) // 2 * 2, 0, GRID - 2)
            high = np.clip((xy.max(0) * GRID + 4) // 2 * 2, 2, GRID)
            window = Window(*map(int, low), *map(int, high))
        angles = 2 * np.pi * (2 * (xy + 0.5 / INPUT_PX) - 1) @ self.frequencies
        points = np.pad(np.hstack([np.sin(angles), np.cos(angles)]), ((0, 1), (0, 0))).astype(np.float32)
        roles = np.array([*([2, 3] if prompt.box_xyxy else []), *map(int, prompt.positive), 4])
        rows, columns = window.slices
        medium = features["medium"].reshape(GRID, 2, GRID, 128)[rows, :, columns].transpose(0, 2, 1, 3)
        fine = (
            features["fine"].reshape(GRID, 2, 2, GRID, 2, 64)[rows, :, :, columns].transpose(0, 3, 1, 4, 2, 5)
        )
        logits, scores = self.graph(
            features["coarse"].reshape(1, -1, 256),
            medium.reshape(1, -1, 256),
            fine.reshape(1, -1, 128),
            np.arange(GRID * GRID).reshape(GRID, GRID)[window.slices].ravel(),
            points[None],
            roles[None],
        )
        best = 1 + int(scores[0, 1:].argmax())
        single = logits[0, :, 0]
        if not prompt.is_ambiguous and (single > 0.05).sum() >= 0.98 * (single > -0.05).sum():
            best = 0
        height, width = window.size_hw
        grid = logits[0, :, best].reshape(height, width, 2, 2, 2, 2).transpose(0, 2, 4, 1, 3, 5)
        mask = logits_to_mask(
            grid.reshape(4 * height, 4 * width), (4 * window.x0, 4 * window.y0), size_hw, prompt
        )
        return ScoredMask(mask, float(scores[0, best]))
