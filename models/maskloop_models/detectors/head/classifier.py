"""Giving objects their classes: ridge regression on DINOv2's features and the colours inside each.

It is solved afresh in every round, so classes may come, go and change their names without retraining.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskloop_models.encoders import DINOV2, Features
from maskloop_models.sam2.records import GRID

_PATCHES = DINOV2.levels["patches"]
_CONTEXT = 0.5  # the weight of the whole image's summary beside the object's own features
_COLOUR = 20  # the length of the colour histogram, where DINOv2's features spread by 15 to 35
_RIDGE = 0.3
# The histogram's soft bins, in CIELAB. Lightness counts for less, since it follows the sun.
_BIN_WIDTHS = torch.tensor([16, 8, 8])
_BINS = torch.cartesian_prod(
    torch.linspace(20, 80, 3), torch.linspace(-50, 60, 8), torch.linspace(-30, 70, 8)
)
_CHANNELS = 2 * _PATCHES.channels + len(_BINS)


def pool(features: Features, support: Tensor) -> Tensor:
    """Turn (N, 4096) weights on the cells into (N, 960) pooled features."""
    step = GRID // _PATCHES.grid
    weights = support.view(-1, _PATCHES.grid, step, _PATCHES.grid, step).sum(dim=(2, 4)).flatten(1)
    patches = F.normalize(weights, p=1) @ torch.tensor(features["patches"]).float().flatten(0, 1)
    context = torch.tensor(features["summary"]).float().expand_as(patches)
    colours = torch.tensor(features["colours"]).float().flatten(0, 1)
    memberships = (-torch.cdist(colours / _BIN_WIDTHS, _BINS / _BIN_WIDTHS).square() / 2).softmax(dim=1)
    histograms = (F.normalize(support, p=1) @ memberships).sqrt()
    return torch.cat([patches, _CONTEXT * context, _COLOUR * histograms], dim=1)


class Classifier(nn.Module):
    mean: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(_CHANNELS))
        self.register_buffer("weight", torch.zeros(_CHANNELS, class_count))
        self.register_buffer("bias", torch.zeros(class_count))

    def fit(self, pooled: Tensor, class_ids: Tensor) -> None:
        """Every class counts alike, or else a rare one would never be chosen."""
        weights = 1 / class_ids.bincount()[class_ids, None]
        weights /= weights.mean()
        self.mean = pooled.mean(dim=0)
        inputs, wanted = F.normalize(pooled - self.mean), F.one_hot(class_ids, len(self.bias)).float()
        centre, prior = (weights * inputs).mean(dim=0), (weights * wanted).mean(dim=0)
        inputs -= centre
        gram = inputs.T @ (weights * inputs) + _RIDGE * torch.eye(_CHANNELS)
        self.weight = torch.linalg.solve(gram, inputs.T @ (weights * (wanted - prior))).contiguous()
        self.bias = prior - centre @ self.weight

    def forward(self, pooled: Tensor) -> Tensor:
        """Return (N, classes) estimates, which are near 1 for the right class and near 0 for the others."""
        return F.normalize(pooled - self.mean) @ self.weight + self.bias
