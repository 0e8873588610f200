"""A tiny dataset that a segmenter learns in seconds: a disc and a slab on noise."""

import cv2
import numpy as np
from PIL import Image

from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.geometry.mask import Mask

CLASSES = ("disc", "slab")
SIZE_HW = (96, 144)


def make_shapes(folder, count=4, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    samples = []
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        pixels = rng.integers(30, 70, (*SIZE_HW, 3), np.uint8)
        (x1, x2), (y1, y2) = rng.permutation([34, 108]).tolist(), rng.integers(32, 64, 2).tolist()
        disc = cv2.circle(np.zeros(SIZE_HW, np.uint8), (x1, y1), 26, 1, -1)
        slab = cv2.rectangle(np.zeros(SIZE_HW, np.uint8), (x2 - 26, y2 - 20), (x2 + 26, y2 + 20), 1, -1)
        pixels[disc > 0], pixels[slab > 0] = (230, 60, 40), (60, 120, 230)
        path = folder / f"{seed}-{index}.png"
        Image.fromarray(pixels).save(path)
        instances = Instance("disc", Mask.from_array(disc)), Instance("slab", Mask.from_array(slab))
        samples.append(Sample(path.name, path, SIZE_HW, instances))
    return Dataset(CLASSES, tuple(samples))
