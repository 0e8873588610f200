"""Random variations of training tiles. Masks move as pixels, so boxes stay tight under any rotation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import Pixels
from maskloop_core.tiling import cut_instances
from maskloop_models.segmenters.framing import PADDING_GREY
from maskloop_training.data.tiles import FittedTile, count_labels
from maskloop_training.recipe import Augmentation

_RARER = 3
_RARE_SHARE = 0.2  # of the tiles, where there are no mosaics to show rare objects

Matrix = NDArray[np.float64]


class AugmentedTile(NamedTuple):
    pixels: Pixels
    instances: list[Instance]


class Spot(NamedTuple):
    tile: int
    box: Window | None = None  # what must be shown, if anything


def rare_spots(tiles: Sequence[FittedTile]) -> list[Spot]:
    """Return the objects of every class that is several times rarer than the commonest."""
    counts = count_labels(tiles)
    rare = {label for label, count in counts.items() if _RARER * count < max(counts.values())}
    return [
        Spot(index, instance.mask.box_xyxy)
        for index, tile in enumerate(tiles)
        for instance in tile.instances
        if instance.label in rare
    ]


def augmented_tile(
    tiles: Sequence[FittedTile],
    index: int,
    size_hw: tuple[int, int],
    how: Augmentation,
    rng: np.random.Generator,
    favoured: Sequence[Spot] = (),
) -> AugmentedTile:
    """Show the tile at `index`. A mosaic or a blend adds others: the `favoured` spots, or any."""

    def another() -> Spot:
        # The floor keeps a handful of objects from filling every mosaic.
        if favoured and (drawn := int(rng.integers(max(len(favoured), len(tiles) // 4)))) < len(favoured):
            return favoured[drawn]
        return Spot(int(rng.integers(len(tiles))))

    def collage(first: Spot) -> AugmentedTile:
        spots = [first, *(another() for _ in range(3 if rng.random() < how.mosaic else 0))]
        return _collage(tiles, spots, size_hw, how, rng)

    gives_way = favoured and not how.mosaic and rng.random() < _RARE_SHARE
    pixels, instances = collage(another() if gives_way else Spot(index))
    if rng.random() < how.mixup:
        other, share = collage(another()), rng.beta(32, 32)
        cv2.addWeighted(pixels, share, other.pixels, 1 - share, 0, dst=pixels)
        instances += other.instances
    return AugmentedTile(_recoloured(pixels, how, rng), instances)


def _collage(
    tiles: Sequence[FittedTile],
    spots: Sequence[Spot],
    size_hw: tuple[int, int],
    how: Augmentation,
    rng: np.random.Generator,
) -> AugmentedTile:
    height, width = size_hw
    panes = [Window.whole(size_hw)]
    if len(spots) > 1:
        y, x = (rng.uniform(0.25, 0.75, 2) * size_hw).astype(int).tolist()
        panes = [
            Window(x0, y0, x1, y1) for y0, y1 in ((0, y), (y, height)) for x0, x1 in ((0, x), (x, width))
        ]
        panes.sort(key=lambda pane: -pane.size_hw[0] * pane.size_hw[1])
    canvas = AugmentedTile(np.empty((height, width, 3), np.uint8), [])
    for pane, spot in zip(panes, spots, strict=True):
        tile = tiles[spot.tile]
        linear, shift = _placement(tile.size_hw, spot.box, pane.size_hw, how, rng)
        canvas.pixels[pane.slices] = _warped(tile.pixels(), linear, shift, pane.size_hw, PADDING_GREY)
        canvas.instances.extend(
            replace(instance, mask=instance.mask.shifted(pane.x0, pane.y0))
            for instance in _moved(tile.instances, linear, shift, Window.whole(pane.size_hw))
        )
    return canvas


def _placement(
    tile_hw: tuple[int, int],
    subject: Window | None,
    pane_hw: tuple[int, int],
    how: Augmentation,
    rng: np.random.Generator,
) -> tuple[Matrix, Matrix]:
    """Draw a map xy -> linear @ xy + shift that leaves as little of the pane empty as its zoom allows."""
    turns = rng.integers(2) if how.quarter_turns else 0  # the flips supply the other two
    angle = np.radians(90 * turns + rng.uniform(-how.degrees, how.degrees))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = how.zoom ** rng.uniform(-1, 1) * rotation * rng.choice([-1, 1], 2)
    low, high = _extent(Window.whole(tile_hw), linear)
    slack = pane_hw[::-1] - (high - low)
    corner = rng.random(2) * slack
    if subject:
        wanted = rng.uniform(0.25, 0.75, 2) * pane_hw[::-1] - (
            np.mean(_extent(subject, linear), axis=0) - low
        )
        corner = wanted.clip(np.minimum(slack, 0), np.maximum(slack, 0))
    return linear, corner.round() - low


def _moved(instances: Sequence[Instance], linear: Matrix, shift: Matrix, pane: Window) -> Iterator[Instance]:
    for instance in instances:
        box = instance.mask.box_xyxy
        low, high = _extent(box, linear)
        target = Window(
            *np.floor(low + shift).astype(int).tolist(), *np.ceil(high + shift).astype(int).tolist()
        )
        if target.intersection(pane):
            crop = instance.mask.crop() * np.uint8(255)
            pixels = _warped(crop, linear, linear @ box[:2] + shift - target[:2], target.size_hw, 0)
            yield from cut_instances(
                [replace(instance, mask=Mask.from_array(pixels > 127, target[:2]))], pane
            )


def _extent(box: Window, linear: Matrix) -> tuple[Matrix, Matrix]:
    corners = linear @ [[box.x0, box.x0, box.x1, box.x1], [box.y0, box.y1, box.y0, box.y1]]
    return corners.min(axis=1), corners.max(axis=1)


def _warped(pixels: Pixels, linear: Matrix, shift: Matrix, size_hw: tuple[int, int], outside: int) -> Pixels:
    # OpenCV puts a pixel's centre at whole coordinates, where we put its corner.
    matrix = np.column_stack([linear, shift + linear @ (0.5, 0.5) - 0.5])
    return np.asarray(cv2.warpAffine(pixels, matrix, size_hw[::-1], borderValue=(outside,) * 3), np.uint8)


def _recoloured(pixels: Pixels, how: Augmentation, rng: np.random.Generator) -> Pixels:
    hue, saturation, brightness = rng.uniform(-1, 1, 3) * (how.hue, how.saturation, how.brightness)
    levels = np.arange(256)
    table = np.stack(
        [(levels + round(180 * hue)) % 180, levels * (1 + saturation), levels * (1 + brightness)], 1
    )
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.clip(0, 255).round().astype(np.uint8)[None])
    rgb = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    if how.noise:
        rgb = (rgb + rng.normal(0, rng.uniform(0, how.noise), rgb.shape)).clip(0, 255)
    return np.asarray(rgb, np.uint8)
