"""A sample's masks on the network's grid, and the loss that they give."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskloop_core.geometry.label_map import instance_map
from maskloop_core.geometry.mask import EMPTY_MASK, Window
from maskloop_core.geometry.rescaling import resampled
from maskloop_models.detectors.head.network import FINE, Maps, cell_shares
from maskloop_models.detectors.interface import TileSample
from maskloop_models.detectors.warping import Warp
from maskloop_models.sam2.records import GRID

_SIDE_HW = (GRID * FINE,) * 2


@dataclass(frozen=True, slots=True)
class Targets:
    owners: Tensor  # (256, 256): each pixel's instance, counted from 1
    boxes_xyxy: Tensor  # (N, 4) on the unit square
    labelled_area: Tensor | None  # (256, 256), if only part of the tile is labelled completely

    @classmethod
    def of(cls, sample: TileSample) -> Targets:
        size_hw = sample.tile.size_hw
        small = [replace(each, mask=resampled(each.mask, size_hw, _SIDE_HW)) for each in sample.instances]
        owners = instance_map(small, Window.whole(_SIDE_HW)).astype(np.int32)
        area = resampled(sample.labelled_area or EMPTY_MASK, size_hw, _SIDE_HW).to_array(_SIDE_HW)
        return cls(
            torch.from_numpy(owners), sample.unit_boxes(), torch.from_numpy(area) if sample.partial else None
        )

    def warped(self, warp: Warp) -> Targets:
        def moved(grid: Tensor) -> Tensor:
            return warp.grid(grid[None, None], "nearest")[0, 0].to(grid.dtype)

        area = None if self.labelled_area is None else moved(self.labelled_area)
        return Targets(moved(self.owners), warp.boxes(self.boxes_xyxy), area)

    def coverage(self) -> Tensor:
        """Return (N, 4096): the share of each cell that each instance fills."""
        return cell_shares(self.owners, len(self.boxes_xyxy) + 1)[1:]

    def stand_alone(self) -> np.ndarray:
        """Tell, for each instance, whether it is much the same as one connected region of foreground."""
        count, regions = cv2.connectedComponents((self.owners.numpy() > 0).view(np.uint8), connectivity=4)
        owners, regions = self.owners.numpy().ravel(), regions.ravel()
        pairs, shared = np.unique((owners * count + regions)[owners > 0], return_counts=True)
        owner, region = np.divmod(pairs, count)
        either = np.bincount(owners)[owner] + np.bincount(regions)[region] - shared
        return np.isin(np.unique(owner), owner[shared > 0.7 * either])


def loss(maps: Maps, targets: Targets, centres_xy: Tensor) -> Tensor:
    """Every cell of a mask learns its box. A partial sample teaches only its masks and its labelled area."""
    foreground = F.avg_pool2d((targets.owners > 0).float()[None], 2)[0]
    known, weights = None, torch.ones(GRID * GRID)
    if targets.labelled_area is not None:
        area = F.avg_pool2d(targets.labelled_area.float()[None], 2)
        known, weights = area[0].maximum((foreground > 0.5).float()), F.avg_pool2d(area, 2).flatten()
    total = 2 * F.binary_cross_entropy_with_logits(maps.foreground, foreground, known)

    quality = torch.zeros(GRID * GRID)
    if foreground.any():
        cells, box_loss, cell_quality, cell_weights = _box_terms(maps, targets, centres_xy)
        total += 2 * box_loss
        quality[cells], weights[cells] = cell_quality, cell_weights
    # Quality focal loss (Li et al. 2020).
    errors = F.binary_cross_entropy_with_logits(maps.quality, quality, weights, reduction="none")
    return total + (errors * (maps.quality.sigmoid() - quality) ** 2).sum() / quality.sum().clamp(min=20)


def _box_terms(maps: Maps, targets: Targets, centres_xy: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the cells on objects, their box loss, and the target and weight of each one's quality."""
    coverage = targets.coverage()
    # Measured against the instance's own best cell, so that one smaller than a cell still gets it.
    filled, owners = (coverage * (coverage >= coverage.amax(dim=1, keepdim=True) / 2)).max(dim=0)
    cells = filled.nonzero()[:, 0]
    owners = owners[cells]

    def per_instance(values: Tensor, reduce: str) -> Tensor:
        return torch.zeros(len(coverage)).scatter_reduce(0, owners, values, reduce)[owners]

    true, predicted = targets.boxes_xyxy[owners] * GRID, maps.boxes_xyxy[cells]
    from torchvision.ops import generalized_box_iou_loss  # 150 MB, which predicting does without

    misfit = generalized_box_iou_loss(predicted, true)
    fit = (1 - misfit.detach()).clamp(min=0.01)
    offsets = (2 * centres_xy[cells] - true[:, :2] - true[:, 2:]) / (true[:, 2:] - true[:, :2] + 1)
    # Task-aligned, as in TOOD (Feng et al. 2021): the cells whose boxes fit best should score highest.
    merit = filled[cells] * torch.exp(-1.5 * offsets.square().sum(dim=1)) * fit.square() + 1e-6
    merit /= per_instance(merit, "amax")
    # Dividing by a power of its size keeps a large object from drowning out the small ones.
    size = per_instance(merit + 0.2, "sum")
    weights = (merit + 0.2) / size**0.75
    mean_size = (merit + 0.2).sum() / len(owners.unique())
    box_loss = (weights * misfit).sum() / weights.sum()
    return cells, box_loss, merit * per_instance(fit, "amax"), (mean_size / size).sqrt()
