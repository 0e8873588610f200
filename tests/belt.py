"""Two kinds of fruit on a conveyor belt, with their true masks."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.files import write_atomically
from maskloop_core.geometry.mask import Mask

CLASSES = ("orange", "lime")
_SKIN_RGB = {"orange": (240, 140, 30), "lime": (120, 180, 50)}
_RADII_PX = {"orange": (48, 45), "lime": (44, 32)}
_SIZE_HW = (600, 800)
_CELL_PX = 200  # each fruit keeps to one cell of a grid, so none touch

Canvas = NDArray[np.float32]  # (H, W, 3), RGB in 0-255


def make_belt(folder: Path, count: int = 24, seed: int = 0) -> Dataset:
    """Write `count` images into `folder`, and return them with their objects."""
    samples = []
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        canvas = _belt(rng)
        cells = [(x, y) for y in range(0, _SIZE_HW[0], _CELL_PX) for x in range(0, _SIZE_HW[1], _CELL_PX)]
        instances = []
        for turn, (x, y) in enumerate(rng.permutation(cells)[: rng.integers(4, 8)].tolist()):
            label = CLASSES[turn % 2]
            pixels = _paint_fruit(canvas[y : y + _CELL_PX, x : x + _CELL_PX], label, rng)
            instances.append(Instance(label, Mask.from_array(pixels, (x, y))))
        path = folder / f"synthetic-{index + 1:02}.jpg"
        write_atomically(
            path, cv2.imencode(".jpg", canvas.clip(0, 255).astype(np.uint8)[..., ::-1])[1].tobytes()
        )
        samples.append(Sample(path.name, path, _SIZE_HW, tuple(instances)))
    return Dataset(CLASSES, tuple(samples))


def _belt(rng: np.random.Generator) -> Canvas:
    ribs = 7 * np.sin(np.arange(_SIZE_HW[1]) / 9 + rng.uniform(0, 7)) ** 8
    grey = rng.uniform(60, 85) + ribs + rng.normal(0, 3, _SIZE_HW)
    return (grey[..., None] * (0.92, 1.0, 1.1)).astype(np.float32)


def _paint_fruit(cell: Canvas, label: str, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Paint a shaded ellipsoid and its shadow somewhere in the cell, and return its pixels."""
    radius_along, radius_across = np.multiply(_RADII_PX[label], rng.uniform(0.85, 1.2))
    angle = rng.uniform(0, np.pi)
    y, x = np.mgrid[:_CELL_PX, :_CELL_PX] - rng.uniform(72, _CELL_PX - 76, (2, 1, 1))
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    squared_radius = (along / radius_along) ** 2 + (across / radius_across) ** 2
    inside = squared_radius < 1

    shadow = cv2.GaussianBlur(np.roll(inside, (7, 6), (0, 1)).astype(np.float32), (0, 0), 4)
    cell *= 1 - 0.5 * shadow[..., None]
    light = 0.55 + 0.45 * np.sqrt((1 - squared_radius).clip(0)) - 0.12 * (x + y) / radius_along
    gleam = 70 * np.exp(-((x + 14) ** 2 + (y + 14) ** 2) / 130) + rng.normal(0, 4, inside.shape)
    skin = rng.normal(_SKIN_RGB[label], 8) * light[..., None] + gleam[..., None]
    cell[inside] = skin[inside]
    return inside
