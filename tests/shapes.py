"""Small masks, images and datasets with the traits that break converters."""

from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.geometry.mask import Mask, Window

SIZE_HW = (120, 160)


def box(x0, y0, x1, y1):
    return Mask.filled(Window(x0, y0, x1, y1))


def disc(x, y, radius, hole=0):
    ys, xs = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    distance = np.hypot(xs, ys)
    return Mask.from_array((distance <= radius) & (distance >= hole), (x - radius, y - radius))


RING = disc(40, 40, 30, hole=14)
CUT_LEAF = box(90, 10, 110, 50) | disc(135, 30, 18)
IN_CORNER = box(120, 84, 160, 120)


def random_masks(count, seed=0):
    """Yield (mask, size_hw): noise of every density, with pieces, holes and corners that touch."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        size_hw = tuple(random.integers(1, 24, 2).tolist())
        yield Mask.from_array(random.random(size_hw) < random.random() * 1.1), size_hw


def scene(seed, size_hw=SIZE_HW):
    blotches = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    return cv2.resize(blotches, size_hw[::-1], interpolation=cv2.INTER_CUBIC)


def save_scene(path, seed=0, size_hw=SIZE_HW, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene(seed, size_hw)).save(path, **options)
    return path


def make_sample(folder, name, *instances, seed=0, **fields):
    return Sample(name, save_scene(folder / name, seed), SIZE_HW, instances, **fields)


def awkward_dataset(folder, count=3):
    """Each image has a ring, a leaf in two pieces and an object on the border. One class is never used."""
    instances = (Instance("no", RING), Instance("叶: 1", CUT_LEAF), Instance("no", IN_CORNER))
    samples = (make_sample(folder, f"plot {n}.jpg", *instances, seed=n) for n in range(count))
    return Dataset(("叶: 1", "unused", "no"), tuple(samples))


def labels_of(dataset):
    return {s.name: [(i.label, i.mask) for i in s.instances] for s in dataset.samples}


def first(dataset, count, change=lambda instance: instance):
    samples = (replace(s, instances=tuple(map(change, s.instances))) for s in dataset.samples[:count])
    return replace(dataset, samples=tuple(samples))
