"""A synthetic demo set: a plantation from above, with living and dead trees and their true masks."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.files import write_atomically
from maskloop_core.geometry.mask import Mask

DEMO_CLASSES = ("tree", "dead tree")
_FOLIAGE_RGB = {"tree": (62, 118, 48), "dead tree": (112, 66, 44)}
_SOIL_RGB, _GRASS_RGB = (182, 160, 126), (158, 160, 104)
_SIZE_HW = (864, 1152)
_SPACING_PX = 112
_HALF_PATCH_PX = 52  # a crown and its shadow lie within this of the trunk
_RADII_PX = (27, 38)
_DEAD_SHARE, _GAP_SHARE = 0.12, 0.06

Canvas = NDArray[np.float32]  # (H, W, 3), RGB in 0-255


def make_demo(folder: Path, count: int = 12, seed: int = 0) -> Dataset:
    """Write `count` images into `folder`, and return them with their objects."""
    samples = []
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        canvas, instances = _ground(rng), []
        for x, y in _trunks_xy(rng):
            label = DEMO_CLASSES[int(rng.random() < _DEAD_SHARE)]
            x0, y0, side = x - _HALF_PATCH_PX, y - _HALF_PATCH_PX, 2 * _HALF_PATCH_PX
            pixels = _paint_crown(canvas[y0 : y0 + side, x0 : x0 + side], label, rng)
            instances.append(Instance(label, Mask.from_array(pixels, (x0, y0))))
        path, bgr = folder / f"synthetic-{index + 1:02}.jpg", canvas.clip(0, 255).astype(np.uint8)[..., ::-1]
        write_atomically(path, cv2.imencode(".jpg", bgr)[1].tobytes())
        samples.append(Sample(path.name, path, _SIZE_HW, tuple(instances)))
    return Dataset(DEMO_CLASSES, tuple(samples))


def _noise(size_hw: tuple[int, ...], grain_px: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return (H, W, 1) values that spread by about 1, and vary over this distance."""
    coarse = rng.standard_normal([side // grain_px + 1 for side in size_hw], np.float32)
    return cv2.resize(coarse, size_hw[::-1], interpolation=cv2.INTER_CUBIC)[..., None].astype(np.float32)


def _ground(rng: np.random.Generator) -> Canvas:
    grass = (0.3 + 0.3 * _noise(_SIZE_HW, 170, rng) + 0.2 * _noise(_SIZE_HW, 14, rng)).clip(0, 1)
    colour = np.array(_SOIL_RGB, np.float32) + grass * np.subtract(_GRASS_RGB, _SOIL_RGB, dtype=np.float32)
    return colour * (rng.uniform(0.9, 1.05) + 0.035 * _noise(_SIZE_HW, 3, rng))


def _trunks_xy(rng: np.random.Generator) -> list[list[int]]:
    """Plant slanting rows, a little unevenly and with a few gaps."""
    angle, steps = rng.uniform(-0.3, 0.3), np.arange(-8, 9) * _SPACING_PX
    turned = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    places = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) @ turned
    places += np.divide(_SIZE_HW[::-1], 2) + rng.uniform(0, _SPACING_PX, 2) + rng.normal(0, 4, places.shape)
    is_inside = ((places >= _HALF_PATCH_PX) & (places <= np.subtract(_SIZE_HW[::-1], _HALF_PATCH_PX))).all(
        axis=1
    )
    return places[is_inside & (rng.random(len(places)) > _GAP_SHARE)].astype(int).tolist()


def _paint_crown(patch: Canvas, label: str, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Paint a lobed, sunlit crown and its shadow in the middle of the patch, and return its pixels."""
    y, x = np.mgrid[-_HALF_PATCH_PX:_HALF_PATCH_PX, -_HALF_PATCH_PX:_HALF_PATCH_PX]
    bearing, radius = np.arctan2(y, x), rng.uniform(*_RADII_PX)
    lobes = sum(rng.uniform(0, 0.05) * np.sin(count * bearing + rng.uniform(0, 7)) for count in (2, 3, 7, 11))
    reach = np.hypot(x, y) / (radius * (1 + lobes))
    inside = reach < 1

    shadow = cv2.GaussianBlur(np.roll(inside, (5, 4), (0, 1)).astype(np.float32), (0, 0), 2)
    patch *= 1 - 0.25 * shadow[..., None]
    light = 0.75 + 0.35 * np.sqrt((1 - reach**2).clip(0)) - 0.12 * (x + y) / radius
    foliage = rng.normal(_FOLIAGE_RGB[label], 6) * (light[..., None] + 0.13 * _noise(inside.shape, 4, rng))
    patch[inside] = foliage[inside]
    return inside
