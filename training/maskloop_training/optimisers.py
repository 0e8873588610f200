"""The optimisers of a recipe, and their rates over time."""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import nn
from torch.optim import SGD, AdamW, Optimizer

from maskloop_models.muon import Muon
from maskloop_training.recipe import Recipe

_SMALLEST_MATRIX = 8  # thinner kernels, such as depthwise ones and a one-class head, are left to AdamW


def make_optimisers(network: nn.Module, recipe: Recipe, fast_dtype: torch.dtype) -> list[Optimizer]:
    """Only kernels decay: biases and scales do not."""
    members = defaultdict(list)
    for name, parameter in network.named_parameters():
        is_kernel = parameter.ndim == 4
        for_muon = recipe.optimiser == "muon" and is_kernel and min(parameter.shape[:2]) >= _SMALLEST_MATRIX
        members[for_muon, is_kernel, name.startswith("backbone.")].append(parameter)
    groups = defaultdict(list)
    for (for_muon, is_kernel, in_backbone), parameters in members.items():
        groups[for_muon].append(
            {
                "params": parameters,
                "weight_decay": recipe.weight_decay if is_kernel else 0.0,
                "relative_rate": recipe.backbone_rate if in_backbone else 1.0,
            }
        )
    if recipe.optimiser == "sgd":
        return [SGD(groups[False], momentum=recipe.momentum, nesterov=True)]
    adamw = AdamW(groups[False], betas=(recipe.momentum, 0.999), fused=True)
    return (
        [adamw, Muon(groups[True], momentum=recipe.momentum, dtype=fast_dtype)] if groups[True] else [adamw]
    )


def follow_schedule(optimisers: Iterable[Optimizer], recipe: Recipe, done: float) -> None:
    """Set the rate and momentum for the step that completes the share `done` of the training."""
    warmed = min(1.0, done / recipe.warmup_share) if recipe.warmup_share else 1.0
    falls_from = max(recipe.warmup_share, recipe.steady_share)
    descent = max(0.0, done - falls_from) / (1 - falls_from)
    rate = recipe.final_rate + (recipe.rate - recipe.final_rate) * (1 + math.cos(math.pi * descent)) / 2
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = warmed * rate * group["relative_rate"]
            if recipe.warmup_momentum is not None:
                group["momentum"] = recipe.warmup_momentum + warmed * (
                    recipe.momentum - recipe.warmup_momentum
                )
