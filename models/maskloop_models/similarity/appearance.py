"""What some examples look like: a linear discriminant on the encoders' cells, and their classes.

Nothing is known to be background. So the examples are first set against all other cells, whitened by the
image's own covariance, and the cells are then shared out and the discriminant solved again, a few times.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_models.encoders import DINOV2, SAM2, Features
from maskloop_models.sam2.records import GRID

NEEDS = ("patches", "coarse", "medium", "colours")

_ENCODED = {"patches": 1.0, "coarse": 1.0, "medium": 0.5}  # how far each level's cells are made to spread
_CHANNELS = [{**DINOV2.levels, **SAM2.levels}[level].channels for level in _ENCODED]
_LAB_UNITS = (100, 60, 60)
_GREY_CHROMA = 5  # below which a hue means little
_COLOUR_CHANNELS = 5
_RIDGE = 0.15
_ITERATIONS = 5
_EDGE, _SHARPNESS = 0.47, 5  # of the step from background to object, in likeness
_NEIGHBOURS, _RIM = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)  # cells
_REJECTED_WEIGHT = 0.25
_CLASS_COLOUR_WEIGHT, _CLASS_RIDGE = 6, 0.5


class TileExamples(NamedTuple):
    """The masks are in the tile's pixels."""

    features: Features
    size_hw: tuple[int, int]
    examples: Sequence[Instance]
    rejected: Sequence[Mask] = ()


@dataclass(frozen=True, slots=True)
class Appearance:
    mean: np.ndarray  # (C,)
    scale: np.ndarray  # (C,)
    weight: np.ndarray  # (C,)
    bias: float
    examples: np.ndarray  # (N, C) pooled cells
    rejected: np.ndarray  # (R, C)
    labels: tuple[str, ...]  # of each example

    @classmethod
    def learn(cls, tiles: Sequence[TileExamples]) -> Appearance:
        cells = np.vstack([_raw_cells(tile.features) for tile in tiles])
        cells -= (mean := cells.mean(axis=0))
        cells *= (scale := _scale(cells))
        by_tile = np.split(cells, len(tiles))
        examples = [coverage([each.mask for each in tile.examples], tile.size_hw) for tile in tiles]
        rejected = [coverage(tile.rejected, tile.size_hw) for tile in tiles]
        return cls(
            mean,
            scale,
            *_discriminant(cells, examples, rejected),
            np.vstack(list(map(pooled, by_tile, examples))),
            np.vstack(list(map(pooled, by_tile, rejected))),
            tuple(each.label for tile in tiles for each in tile.examples),
        )

    def cells(self, features: Features) -> np.ndarray:
        """Describe any tile of the image, (4096, C)."""
        return (_raw_cells(features) - self.mean) * self.scale

    def likeness(self, cells: np.ndarray) -> np.ndarray:
        """Return (64, 64) values, which are near 1 on the examples and near 0 on the background."""
        return (cells @ self.weight + self.bias).reshape(GRID, GRID)

    def classify(self, objects: np.ndarray) -> list[str]:
        """Give (N, C) pooled cells the examples' classes, by ridge regression."""
        names, ids = np.unique(self.labels, return_inverse=True)
        wanted, emphasis = np.eye(len(names))[ids], np.ones(len(self.mean))
        emphasis[-_COLOUR_CHANNELS:] = _CLASS_COLOUR_WEIGHT
        known, asked = ((each - self.examples.mean(axis=0)) * emphasis for each in (self.examples, objects))
        prior = wanted.mean(axis=0)
        shares = np.linalg.solve(known @ known.T + _CLASS_RIDGE * np.eye(len(known)), wanted - prior)
        return names[(asked @ (known.T @ shares) + prior).argmax(axis=1)].tolist()


def coverage(masks: Sequence[Mask], size_hw: tuple[int, int], side: int = GRID) -> np.ndarray:
    """Return (N, side * side): the share of each cell of a grid over the tile that each mask fills."""
    shares = np.zeros((len(masks), side, side), np.float32)
    cell_px = np.array(size_hw[::-1] * 2) / side
    for share, mask in zip(shares, masks, strict=True):
        x0, y0, x1, y1 = np.clip(mask.box_xyxy / cell_px, 0, side)
        cells = Window(int(x0), int(y0), int(np.ceil(x1)), int(np.ceil(y1)))
        pixels = mask.within(Window(*np.rint(cells * cell_px).astype(int).tolist())).astype(np.float32)
        if pixels.size:
            share[cells.slices] = cv2.resize(pixels, cells.size_hw[::-1], interpolation=cv2.INTER_AREA)
    return shares.reshape(len(masks), side * side)


def pooled(cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Average (4096, C) cells over each row of `coverage`."""
    return _unit_sum(shares) @ cells


def contrasts(cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return how DINOv2's features under each row of `coverage` differ from those just around it."""
    grown = np.reshape([cv2.dilate(each.reshape(GRID, GRID), _NEIGHBOURS) for each in shares], shares.shape)
    return (_unit_sum(shares) - _unit_sum(grown * (shares < 0.1))) @ cells[:, : _CHANNELS[0]]


def object_chance(likeness: np.ndarray) -> np.ndarray:
    return ((likeness - _EDGE) * _SHARPNESS + 0.5).clip(0, 1)


def _raw_cells(features: Features) -> np.ndarray:
    def on_grid(level: np.ndarray) -> np.ndarray:
        parts = np.split(level.astype(np.float32), level.shape[2] // 64, axis=2)  # OpenCV limits the channels
        return np.dstack([cv2.resize(part, (GRID, GRID)) for part in parts])

    lab = features["colours"].astype(np.float32)
    hue = lab[..., 1:] / (np.linalg.norm(lab[..., 1:], axis=2, keepdims=True) + _GREY_CHROMA)
    levels = [
        *(on_grid(features[level]) for level in _ENCODED),
        lab / np.array(_LAB_UNITS, np.float32),
        hue / 2,
    ]
    return np.dstack(levels).reshape(GRID * GRID, -1)


def _scale(centred: np.ndarray) -> np.ndarray:
    variances = np.einsum("nc,nc->c", centred, centred) / len(centred)
    spreads = np.sqrt([each.sum() for each in np.split(variances, np.cumsum(_CHANNELS))[:-1]])
    factors = [*(list(_ENCODED.values()) / (spreads + 1e-6)), 1]
    return np.repeat(factors, [*_CHANNELS, _COLOUR_CHANNELS]).astype(np.float32)


def _discriminant(
    cells: np.ndarray, examples: Sequence[np.ndarray], rejected: Sequence[np.ndarray]
) -> tuple[np.ndarray, float]:
    """`examples` and `rejected` hold each tile's coverage."""
    from scipy.linalg import cho_factor, cho_solve  # it takes a while to load

    covered = [each.sum(axis=0).clip(0, 1) for each in examples]
    unknown = 1 - np.concatenate(covered)
    # What touches an example without looking like it is the background that matters most.
    rim = np.concatenate([cv2.dilate(each.reshape(GRID, GRID), _RIM).ravel() > 0.3 for each in covered])
    rim &= unknown > 0.9
    positive, refused = _emphasis(examples), _REJECTED_WEIGHT * _emphasis(rejected)
    covariance = cells.T @ cells / len(cells) + _RIDGE * np.eye(cells.shape[1], dtype=np.float32)
    factors = cho_factor(covariance, check_finite=False)

    on, off = positive, _unit_sum(unknown)
    for _ in range(1 + _ITERATIONS):
        weight = cho_solve(factors, (on - off) @ cells, check_finite=False)
        response = cells @ weight
        low, span = response @ off, max(response @ (positive - off), 1e-6)
        chance = object_chance((response - low) / span)
        alike, unlike = chance * unknown, (1 - chance) * unknown
        on = _unit_sum(positive + alike / (alike.sum() + 1))
        off = _unit_sum(_unit_sum(unlike) + _unit_sum(unlike * rim) + refused)
    return weight / span, float(-low / span)


def _emphasis(coverages: Sequence[np.ndarray]) -> np.ndarray:
    """Weigh the cells of some masks. An object counts by its width, so that a small one is not drowned."""
    squares = [each**2 for each in coverages]
    weights = [(each / np.sqrt(each.sum(axis=1, keepdims=True) + 1e-12)).sum(axis=0) for each in squares]
    return _unit_sum(np.concatenate(weights))


def _unit_sum(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum(axis=-1, keepdims=True) + 1e-12)
