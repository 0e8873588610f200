"""What `masks.py` does for one mask in NumPy, done for a batch where PyTorch holds its logits."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from maskloop_core.geometry.mask import Mask, Window
from maskloop_models.sam2.masks import NOISE_LOGITS, NOISE_SHARE_OF_LARGEST_PIECE
from maskloop_models.sam2.records import LOGIT_GRID

_STEPS_PER_CHECK = 4  # each check waits for the device


def logits_to_masks(logits: Tensor, clicked: Tensor, size_hw: tuple[int, int]) -> list[Mask]:
    """Take (B, 256, 256) logits and the flat indices (B, P) of the clicks. Only each box is fetched."""
    logits = _without_noise(logits, clicked)
    rows, columns = (_interpolation(side, logits.device) for side in size_hw)
    boxes = [_pixel_box(extent, size_hw) for extent in _extents(logits > 0).tolist()]
    crops = [
        (rows[box.y0 : box.y1] @ each @ columns[box.x0 : box.x1].T > 0).flatten()
        for box, each in zip(boxes, logits, strict=True)
    ]
    fetched = np.split(
        torch.cat(crops).cpu().numpy(), np.cumsum([len(crop) for crop in crops[:-1]], dtype=int)
    )
    return [
        Mask.from_array(crop.reshape(box.size_hw), box[:2]) for box, crop in zip(boxes, fetched, strict=True)
    ]


def _without_noise(logits: Tensor, clicked: Tensor) -> Tensor:
    inside = logits > 0
    regions = _regions(inside)
    areas = torch.zeros_like(regions).scatter_add_(1, regions, torch.ones_like(regions)).gather(1, regions)
    largest = (areas * inside.flatten(1)).amax(dim=1, keepdim=True)
    is_small = areas < (NOISE_SHARE_OF_LARGEST_PIECE * largest).clamp(max=NOISE_LOGITS)
    stays = ~inside
    stays[:, 1:-1, 1:-1] = False  # a gap at the image's edge is no hole
    stays = stays.flatten(1).scatter(1, clicked, True)
    stays = torch.zeros_like(regions).scatter_add_(1, regions, stays.long()).gather(1, regions) > 0
    return torch.where((is_small & ~stays).view_as(logits), 1 - 2 * inside.float(), logits)


def _regions(inside: Tensor) -> Tensor:
    """Name each logit's piece or gap, (B, 256 * 256), by the last logit in it. Corners connect."""
    names = torch.arange(LOGIT_GRID**2, device=inside.device).repeat(len(inside), 1)
    sides = torch.stack([inside, ~inside], dim=1)
    while True:
        for _ in range(_STEPS_PER_CHECK):
            before = names
            nearby = functional.max_pool2d(names.view_as(inside)[:, None].float() * sides, 3, 1, 1)
            nearby = (nearby * sides).sum(dim=1).flatten(1)
            # Telling the logit that gave a name, and then asking it, doubles the reach with each step.
            names = nearby.scatter_reduce(1, names, nearby, "amax").long()
            names = names.gather(1, names)
            names = names.gather(1, names)
        if torch.equal(names, before):
            return names


def _extents(inside: Tensor) -> Tensor:
    """Return the first and last column and row that each mask touches, (B, 4), out of order if none."""
    touched = torch.stack([inside.any(dim=1), inside.any(dim=2)], dim=1)
    places = torch.arange(LOGIT_GRID, device=inside.device)
    return torch.cat([places.where(touched, LOGIT_GRID).amin(2), places.where(touched, -1).amax(2)], dim=1)


def _pixel_box(extent_xyxy: list[int], size_hw: tuple[int, int]) -> Window:
    """Interpolation carries a logit's sign as far as the centre of the next."""
    edges = np.add(extent_xyxy, [-0.5, -0.5, 1.5, 1.5]).clip(0, LOGIT_GRID) * (size_hw[::-1] * 2) / LOGIT_GRID
    x0, y0 = int(edges[0]), int(edges[1])
    return Window(x0, y0, max(x0, math.ceil(edges[2])), max(y0, math.ceil(edges[3])))


@lru_cache(maxsize=8)
def _interpolation(side_px: int, device: torch.device) -> Tensor:
    """Return each pixel's share of each logit along one axis, (side_px, 256)."""
    return functional.interpolate(torch.eye(LOGIT_GRID, device=device)[None], side_px, mode="linear")[0].T
