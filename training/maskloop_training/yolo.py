"""What the two YOLO segmenters share in training: Ultralytics' loss and the default recipe."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Window
from maskloop_models.segmenters.decoding import PROTOTYPE_STRIDE
from maskloop_models.segmenters.framing import SIZE_STEP
from maskloop_models.yolo_setup import v8SegmentationLoss
from maskloop_training.recipe import Augmentation, Phase, Recipe, Situation

# Ultralytics' defaults, for what the papers leave open.
STOCK_AUGMENTATION = Augmentation(mosaic=1.0, zoom=1.5, hue=0.015, saturation=0.7, brightness=0.4)
_CROP_PX = 224
_PIXELS_ON_CPU, _TILES_ON_GPU = 16_000 * _CROP_PX**2, 80_000
_ROOM = 1.25  # a crop's side, as a multiple of a large object's
_FIRST_REACH, _FIRST_SHARPNESS = 1.5, 0.7  # cells from an anchor to each side of its box; logits a cell


def default_recipe(situation: Situation) -> Recipe:
    recipe = Recipe(
        epochs=situation.epochs_for(_TILES_ON_GPU),
        phases=(Phase(1.0, batch=16),),
        augmentation=Augmentation(
            mosaic=0.5,
            favour_rare=True,
            zoom=1.3,
            quarter_turns=True,
            hue=0.005,
            saturation=0.2,
            brightness=0.3,
        ),
        objective=BalancedYoloObjective,
        optimiser="muon",
        rate=situation.rate_for(1e-2),
        final_rate=1e-4,
        weight_decay=0.05,
        warmup_share=0.03,
        steady_share=0.3,
    )
    return recipe if situation.on_gpu else _in_small_steps(recipe, situation)


def _in_small_steps(recipe: Recipe, situation: Situation) -> Recipe:
    """On a CPU, time runs out long before the network overfits, so it gets many small and easy steps."""
    roomy_px = SIZE_STEP * math.ceil(_ROOM * situation.large_object_px / SIZE_STEP)
    crop_px = min(max(_CROP_PX, roomy_px), situation.imgsz)
    return replace(
        recipe,
        epochs=situation.epochs_for(_PIXELS_ON_CPU / crop_px**2, (crop_px / situation.imgsz) ** 2),
        phases=(Phase(1.0, batch=4),),
        augmentation=replace(recipe.augmentation, mosaic=0),
        crop_px=crop_px,
    )


def start_with_small_boxes(network: nn.Module) -> None:
    """The loss weighs an anchor by its box's IoU, and Ultralytics' first boxes are 15 cells wide or more."""
    for name, bias in network.named_parameters():
        if re.search(r"\.cv2\.\d\.2\.bias$", name):  # of each level's bins of distance, for four sides
            bins = torch.arange(len(bias) // 4).repeat(4)
            bias.data = -_FIRST_SHARPNESS * (bins - _FIRST_REACH).abs()


class YoloObjective:
    sums_over_batch = True
    class_gain, most_class_weight = 0.5, 1.0

    def __init__(self, network: nn.Module, class_counts: Sequence[int]) -> None:
        counts = torch.tensor(class_counts).clamp(min=1)
        self._loss = v8SegmentationLoss(
            SimpleNamespace(
                model=network.model,
                parameters=network.parameters,
                # Masks are not flattened into one map, so nested objects are both kept.
                args=SimpleNamespace(box=7.5, cls=self.class_gain, dfl=1.5, overlap_mask=False),
                class_weights=(counts.max() / counts).sqrt().clamp(max=self.most_class_weight),
            )
        )

    @staticmethod
    def targets(
        tiles: Sequence[Sequence[Instance]], classes: Sequence[str], size_hw: tuple[int, int]
    ) -> dict[str, Tensor]:
        owners = [index for index, tile in enumerate(tiles) for _ in tile]
        instances = [instance for tile in tiles for instance in tile]
        corners = torch.tensor([instance.mask.box_xyxy for instance in instances]).reshape(-1, 2, 2)
        corners = corners / torch.tensor(size_hw[::-1])
        return {
            "batch_idx": torch.tensor(owners, dtype=torch.float32),
            "cls": torch.tensor(
                [classes.index(instance.label) for instance in instances], dtype=torch.float32
            ),
            "bboxes": torch.cat([corners.mean(dim=1), corners[:, 1] - corners[:, 0]], dim=1),
            "masks": _coverage(instances, size_hw),
        }

    def __call__(self, outputs: Any, targets: dict[str, Tensor]) -> Tensor:
        # The loss lays out its anchors in the features' type, and bfloat16 cannot tell them apart.
        maps = {name: value.float() for name, value in outputs.items() if name != "feats"}
        maps["feats"] = [level[:, :1].float() for level in outputs["feats"]]
        terms, _ = self._loss(maps, targets | {"masks": targets["masks"] / 255})
        return terms.sum() / len(maps["proto"])


class BalancedYoloObjective(YoloObjective):
    """Weighs a class by the root of its rarity: the weeds or impurities that matter are often the fewest."""

    class_gain, most_class_weight = 1.5, 4.0


def _coverage(instances: Sequence[Instance], size_hw: tuple[int, int]) -> Tensor:
    """Return how much of each prototype pixel each mask covers, in 0-255, which keeps thin parts."""
    step = PROTOTYPE_STRIDE
    coverage = np.zeros((len(instances), size_hw[0] // step, size_hw[1] // step), np.uint8)
    for plane, instance in zip(coverage, instances, strict=True):
        x0, y0, x1, y1 = instance.mask.box_xyxy
        cells = Window(x0 // step, y0 // step, -(-x1 // step), -(-y1 // step))
        pixels = instance.mask.within(Window(*(step * edge for edge in cells))) * np.uint8(255)
        plane[cells.slices] = cv2.resize(pixels, cells.size_hw[::-1], interpolation=cv2.INTER_AREA)
    return torch.from_numpy(coverage)
