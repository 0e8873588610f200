"""Decoding on a GPU. Features and logits stay there: prompts go up, and summaries and masks come down."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor

from maskloop_core.geometry.mask import Window
from maskloop_models.encoders import SAM2, Features
from maskloop_models.runtimes.pytorch import TorchGraph
from maskloop_models.sam2.decoder_network import DecoderNetwork
from maskloop_models.sam2.device_masks import logits_to_masks
from maskloop_models.sam2.inputs import (
    LOGITS_OF_CELL,
    PREVIOUS_LIMIT,
    cell_inputs,
    cells_around,
    previous_inputs,
    prompt_inputs,
    starting_logits,
)
from maskloop_models.sam2.records import GRID, LOGIT_GRID, Prompt, ScoredMask
from maskloop_models.sam2.refinement import STABILITY_SHIFT, bumps_for_clicks, candidate_for, clicks_on_grid

_IMAGES_KEPT = 8  # of 8 MB each


class DeviceDecoder(TorchGraph):
    def __init__(self, network: DecoderNetwork, device: str) -> None:
        super().__init__(network, device)
        self._frequencies = network.frequencies
        self._grid_order = self.upload(LOGITS_OF_CELL.ravel().argsort())

    @torch.inference_mode()
    def decode_alike(
        self, features: Features, size_hw: tuple[int, int], stages: Sequence[Sequence[Prompt]], refine: bool
    ) -> list[ScoredMask]:
        """Answer a batch of prompts of one shape, stage by stage, from every cell of the image."""
        starts = [starting_logits(prompt, size_hw) for prompt in stages[-1]]
        starts = [None if start is None else start.take(LOGITS_OF_CELL) for start in starts]
        if all(start is None for start in starts):  # one blank lets the prompts share the first layer's work
            start_inputs = previous_inputs([None], 1)
        else:
            start_inputs = previous_inputs(starts, GRID**2)
        with self._lock:
            _, image = _uploaded(self, features)
            previous = [*map(self.upload, start_inputs)]
            for stage in stages:
                points = map(self.upload, prompt_inputs(stage, size_hw, self._frequencies))
                candidates, scores = self.run(*image, *previous, *points)
                clicks_xy = np.array([clicks_on_grid(prompt, size_hw) for prompt in stage])
                clicked = self.upload(_nearest_logits(clicks_xy) @ [1, LOGIT_GRID])
                logits, chosen_scores = self._chosen(stage, candidates, scores, clicks_xy, clicked, refine)
                by_cell = logits.new_empty(len(stage), LOGIT_GRID**2)
                by_cell[:, self._grid_order] = logits.flatten(1).clamp(-PREVIOUS_LIMIT, PREVIOUS_LIMIT)
                previous = [by_cell.view(len(stage), GRID**2, -1), logits.new_ones(len(stage), 1)]
            return list(map(ScoredMask, logits_to_masks(logits, clicked, size_hw), chosen_scores))

    def _chosen(
        self,
        prompts: Sequence[Prompt],
        candidates: Tensor,  # (B, 4, 256 * 256), cell by cell
        scores: Tensor,  # (B, 4)
        clicks_xy: np.ndarray,  # (B, P, 2)
        clicked: Tensor,  # (B, P): flat indices on the grid
        refine: bool,
    ) -> tuple[Tensor, list[float]]:
        """Return each prompt's logits, (B, 256, 256), and its score, as decided from a few numbers."""
        areas = [(candidates > shift).sum(dim=2) for shift in (0, STABILITY_SHIFT, -STABILITY_SHIFT)]
        at_clicks = candidates.gather(2, self._grid_order[clicked][:, None].expand(-1, scores.shape[1], -1))
        summaries = torch.cat([torch.stack([scores, *areas], dim=2), at_clicks], dim=2).cpu().numpy()
        choices, chosen_scores, bumps = [], [], {}
        for index, (prompt, summary) in enumerate(zip(prompts, summaries, strict=True)):
            choices.append(candidate_for(prompt, summary[:, 0], *summary[0, 2:4]))
            score, area, _, _, *values = summary[choices[-1]].tolist()
            chosen_scores.append(score)
            squared = ((clicks_xy[index, :, None] - _nearest_logits(clicks_xy[index])) ** 2).sum(axis=2)
            if refine and (found := bumps_for_clicks(prompt, np.array(values), squared, area)):
                bumps[index] = found
        batch = torch.arange(len(prompts), device=scores.device)
        logits = candidates[batch, self.upload(np.array(choices))][:, self._grid_order]
        logits = logits.view(-1, LOGIT_GRID, LOGIT_GRID)
        for index, (heights, reach) in bumps.items():  # a Gaussian is a product of one along each axis
            profiles = np.exp((np.arange(LOGIT_GRID) - clicks_xy[index].T[..., None]) ** 2 / (-2 * reach**2))
            profiles[0] *= heights[:, None]
            across, down = self.upload(profiles.astype(np.float32))
            logits[index] += down.T @ across
        return logits, chosen_scores


def _nearest_logits(clicks_xy: np.ndarray) -> np.ndarray:
    return np.rint(clicks_xy).clip(0, LOGIT_GRID - 1).astype(np.int64)


@cached(
    LRUCache(_IMAGES_KEPT),
    key=lambda graph, features: (graph.device, *(id(features[level]) for level in SAM2.levels)),
    lock=threading.Lock(),
)
def _uploaded(graph: TorchGraph, features: Features) -> tuple[Features, list[Tensor]]:
    """Features are known by the identity of their arrays, which are kept so that no others can take it."""
    cells = cells_around(Window(0, 0, GRID, GRID))
    return dict(features), [graph.upload(array) for array in cell_inputs(features, cells)]
