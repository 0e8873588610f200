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

from maskloop_models.detectors.head.network import FINE, Maps, cell_shares
from maskloop_models.detectors.interface import Box
from maskloop_models.sam2.records import GRID

_MIN_QUALITY = 0.15
_BEST_REGION_QUALITY = 0.75  # below that of a sure box, so that objects which do touch are still told apart
_SPECK_PIXELS = 5


class Proposal(NamedTuple):
    box_xyxy: Box  # on the unit square
    score: float
    support: Tensor  # (4096,)


class _Guesses(NamedTuple):
    boxes_xyxy: Tensor  # (N, 4) on the unit square
    quality: Tensor  # (N,)
    support: Tensor  # (N, 4096): how much each cell belongs to the object


def propose(maps: Maps, stand_alone_share: float) -> list[Proposal]:
    voted = _voted(maps)
    regions = _regions(maps.foreground, _BEST_REGION_QUALITY * stand_alone_share**3)
    # A region stands in for the boxes on it, unless one of them is surer than it is.
    lies_on = regions.support @ voted.support.T > 0.5 * voted.support.sum(dim=1)
    wins = ~(lies_on & (voted.quality > regions.quality[:, None])).any(dim=1)
    stays = ~lies_on[wins].any(dim=0)
    # Quality multiplies two chances, of an object and of a fitting box. SAM2 forgives a loose box when it
    # also has the cells, so the root is the better estimate.
    return [
        Proposal(tuple(box.tolist()), float(quality), support)
        for box, quality, support in zip(*(column[wins] for column in regions), strict=True)
    ] + [
        Proposal(_settled_box(box, support), float(quality.sqrt()), support)
        for box, quality, support in zip(*(column[stays] for column in voted), strict=True)
    ]


def _voted(maps: Maps) -> _Guesses:
    quality, boxes = maps.quality.sigmoid(), maps.boxes_xyxy.clamp(0, GRID) / GRID
    likely = (quality > _MIN_QUALITY).nonzero()[:, 0]
    seeds = likely[_nms(boxes[likely], quality[likely], 0.5)]
    votes = (_box_iou(boxes[seeds], boxes) > 0.5) * quality
    agreed = votes @ boxes / votes.sum(dim=1, keepdim=True)
    kept = _nms(agreed, quality[seeds], 0.35)
    agreed, quality = agreed[kept], quality[seeds][kept]

    # Each cell of foreground goes to the object that its own box is most like, with a bias to sure ones.
    likeness = _box_iou(agreed, boxes)
    claims = likeness * quality[:, None] ** 2
    owns = (claims == F.pad(claims, (0, 0, 0, 1)).amax(dim=0)) & (likeness > 0.15)
    return _Guesses(agreed, quality, owns * F.avg_pool2d(maps.foreground.sigmoid()[None], 2).flatten())


def _nms(boxes_xyxy: Tensor, scores: Tensor, max_iou: float) -> Tensor:
    """This and `_box_iou` spare a process that only predicts the time and memory of torchvision."""
    boxes_xywh = torch.cat([boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]], dim=1)
    kept = cv2.dnn.NMSBoxes(boxes_xywh.tolist(), scores.tolist(), 0, max_iou)
    return torch.tensor(kept, dtype=torch.long)


def _box_iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    a, b = first_xyxy[:, None], second_xyxy[None]
    shared = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0).prod(dim=2)
    area_a, area_b = ((boxes[..., 2:] - boxes[..., :2]).prod(dim=2) for boxes in (a, b))
    return shared / (area_a + area_b - shared)


def _regions(foreground: Tensor, best_quality: float) -> _Guesses:
    side = GRID * FINE
    chance = F.interpolate(foreground[None, None], size=side, mode="bilinear")[0, 0].sigmoid().numpy()
    count, regions, stats, _ = cv2.connectedComponentsWithStats((chance > 0.5).view(np.uint8))
    quality = (
        best_quality * np.bincount(regions.ravel(), chance.ravel(), count) / (stats[:, 4] + _SPECK_PIXELS)
    )
    quality[0] = 0
    kept = np.argsort(-quality)[: np.count_nonzero(quality > _MIN_QUALITY)]
    boxes = np.hstack([stats[kept, :2], stats[kept, :2] + stats[kept, 2:4]]) / side
    support = cell_shares(torch.from_numpy(regions), count)[kept]
    return _Guesses(torch.tensor(boxes).float(), torch.tensor(quality[kept]).float(), support)


def _settled_box(voted: Tensor, support: Tensor) -> Box:
    """Meet the cells' own extent halfway. Votes fall short of large objects, and stray cells overshoot."""
    x, y, width, height = cv2.boundingRect((support > 0.4).view(GRID, GRID).numpy().view(np.uint8))
    extent = torch.tensor([x, y, x + width, y + height]) / GRID if width else voted
    return tuple(((voted + extent) / 2).tolist())
