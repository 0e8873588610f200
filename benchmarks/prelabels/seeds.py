"""Synthetic trays of seeds that do not touch, for counting."""

import math
from pathlib import Path

import cv2
import numpy as np

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.files import write_atomically
from maskloop_core.geometry.mask import Mask

COUNT = 1000
SIDES_PX = 1024, 2048  # of the trays to count: one tile of the labelled size, and several
_LABELLED_COUNTS = 60, 150, 250
_PLACE_PX = 30  # a square of this side holds one seed
_SEED_RGB, _TRAY_RGB = (205, 170, 110), (60, 65, 75)


def labelled_trays(folder: Path) -> Dataset:
    return Dataset(("seed",), tuple(tray(folder, SIDES_PX[0], count) for count in _LABELLED_COUNTS))


def tray(folder: Path, side_px: int, count: int = COUNT) -> Sample:
    rng, across = np.random.default_rng([side_px, count]), side_px // _PLACE_PX
    rgb, seeds = rng.normal(_TRAY_RGB, 3, (side_px, side_px, 3)), []
    y, x = np.mgrid[:_PLACE_PX, :_PLACE_PX] - (_PLACE_PX - 1) / 2
    for place in rng.permutation(across**2)[:count].tolist():
        y0, x0 = (_PLACE_PX * step for step in divmod(place, across))
        angle, (dx, dy) = rng.uniform(0, math.pi), rng.uniform(-2, 2, 2)
        turned = ((x - dx) + 1j * (y - dy)) * np.exp(1j * angle)
        reach = np.hypot(turned.real / rng.uniform(9, 12), turned.imag / rng.uniform(6, 8))
        shaded = rng.normal(_SEED_RGB, 8) * (1 - 0.3 * reach[..., None] ** 2)
        rgb[y0 : y0 + _PLACE_PX, x0 : x0 + _PLACE_PX][reach < 1] = shaded[reach < 1]
        seeds.append(Instance("seed", Mask.from_array(reach < 1, (x0, y0))))
    path = folder / f"tray-{side_px}-{count}.png"
    write_atomically(path, cv2.imencode(".png", rgb.clip(0, 255).astype(np.uint8)[..., ::-1])[1].tobytes())
    return Sample(path.name, path, (side_px, side_px), tuple(seeds))
