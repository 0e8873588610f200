"""From the network's maps to objects, in two ways that compete.

Cells vote for boxes, which tells touching objects apart. A connected region of foreground is the better
guess for a sprawling object, as far as the labelled objects stand alone.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou, nms

from maskloop_models.detectors.head.network import Maps
from maskloop_models.detectors.interface import MAX_OBJECTS
from maskloop_models.sam2.records import GRID

MIN_SCORE = 0.15
_FINE = 4  # region pixels along a cell
_BEST_REGION_SCORE = 0.75  # below that of a sure box, so that objects which do touch are still told apart
_SPECK_PIXELS = 5


class Proposals(NamedTuple):
    boxes_xyxy: Tensor  # (N, 4) on the unit square
    scores: Tensor  # (N,)
    support: Tensor  # (N, 4096): how much each cell belongs to the object


def propose(maps: Maps, stand_alone_share: float) -> Proposals:
    voted = _voted(maps)
    regions = _regions(maps.foreground, _BEST_REGION_SCORE * stand_alone_share**3)
    # A region stands in for the boxes on it, unless one of them is surer than it is.
    lies_on = regions.support @ voted.support.T > 0.5 * voted.support.sum(dim=1)
    wins = ~(lies_on & (voted.scores > regions.scores[:, None])).any(dim=1)
    stays = ~lies_on[wins].any(dim=0)
    return Proposals(*(torch.cat([a[wins], b[stays]]) for a, b in zip(regions, voted, strict=True)))


def _voted(maps: Maps) -> Proposals:
    quality, boxes = maps.quality.sigmoid(), maps.boxes_xyxy.clamp(0, GRID) / GRID
    likely = (quality > MIN_SCORE).nonzero()[:, 0]
    seeds = likely[nms(boxes[likely], quality[likely], 0.5)][: 2 * MAX_OBJECTS]
    votes = (box_iou(boxes[seeds], boxes) > 0.5) * quality
    agreed = votes @ boxes / votes.sum(dim=1, keepdim=True)
    kept = nms(agreed, quality[seeds], 0.35)[:MAX_OBJECTS]
    return Proposals(agreed[kept], quality[seeds][kept], votes[kept])


def _regions(foreground: Tensor, best_score: float) -> Proposals:
    side = GRID * _FINE
    chance = F.interpolate(foreground[None, None], size=side, mode="bilinear")[0, 0].sigmoid().numpy()
    count, regions, stats, _ = cv2.connectedComponentsWithStats((chance > 0.5).view(np.uint8))
    scores = best_score * np.bincount(regions.ravel(), chance.ravel(), count) / (stats[:, 4] + _SPECK_PIXELS)
    scores[0] = 0
    kept = np.argsort(-scores)[: min(MAX_OBJECTS, np.count_nonzero(scores > MIN_SCORE))]
    boxes = np.hstack([stats[kept, :2], stats[kept, :2] + stats[kept, 2:4]]) / side
    support = (regions == kept[:, None, None]).reshape(-1, GRID, _FINE, GRID, _FINE).mean((2, 4), np.float32)
    return Proposals(
        torch.tensor(boxes).float(), torch.tensor(scores[kept]).float(), torch.from_numpy(support).flatten(1)
    )
