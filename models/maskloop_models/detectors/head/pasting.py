"""Copy-paste (Ghiasi et al. 2021) on embedded features, where it needs no new encoding.

It shows the network objects on other ground, and many more that touch or hide one another.
"""

import random
from typing import NamedTuple

import torch
from scipy.ndimage import find_objects
from torch import Tensor
from torch.nn import functional as F

from maskloop_models.detectors.head.network import FINE
from maskloop_models.detectors.head.targets import Targets

_PASTED_SHARE = 0.5  # of the source's objects
_OPAQUE_FROM = 1 / 3  # of a cell: an object brings its edge along
_NOWHERE = slice(0, 0), slice(0, 0)


class Embedded(NamedTuple):
    cells: Tensor  # (64, 64, C)
    targets: Targets


def pasted(ground: Embedded, source: Embedded, rng: random.Random) -> Embedded:
    """Lay some of the source's objects over the ground, each where it lies in the source.

    Ground that is only partly labelled stays as it is: among its unknown objects, pasted ones mislead.
    """
    below, above = ground.targets, source.targets
    if below.labelled_area is not None:
        return ground
    chosen = torch.tensor([False, *(rng.random() < _PASTED_SHARE for _ in above.boxes_xyxy)])
    covered, count = chosen[above.owners], len(below.boxes_xyxy)
    owners = torch.where(covered, above.owners + count, below.owners)
    extents = (each or _NOWHERE for each in find_objects(owners.numpy(), count + len(above.boxes_xyxy)))
    boxes = torch.tensor([(x.start, y.start, x.stop, y.stop) for y, x in extents]).view(-1, 4) / len(owners)
    opacity = (F.avg_pool2d(covered.float()[None], FINE)[0, ..., None] / _OPAQUE_FROM).clamp(max=1)
    cells = ground.cells.lerp(source.cells.detach(), opacity.to(ground.cells))
    return Embedded(cells, Targets(owners, boxes, None))
