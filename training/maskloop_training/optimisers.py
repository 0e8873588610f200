"""The optimisers of a recipe, and their rates over time."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from maskloop_training.recipe import Recipe

_SMALLEST_MATRIX = 8  # thinner kernels, such as depthwise ones and a one-class head, are left to AdamW


class Muon(Optimizer):
    """Momentum whose step is made orthogonal (Jordan et al. 2024), scaled to AdamW's size (Liu et al. 2025).

    PyTorch's own takes no convolution kernels, and computes in bfloat16 even on a CPU that lacks it.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], momentum: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0, "momentum": momentum})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None:
                    continue
                if not (state := self.state[kernel]):
                    state["mean"] = torch.zeros_like(kernel)
                state["mean"].lerp_(kernel.grad, 1 - group["momentum"])
                matrix = kernel.grad.lerp(state["mean"], group["momentum"]).flatten(1)
                update = orthogonalised(matrix.to(self._dtype)).reshape(kernel.shape)
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.add_(update, alpha=-group["lr"] * 0.2 * math.sqrt(max(matrix.shape)))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by five of Muon's quintic Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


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
    return [adamw, Muon(groups[True], recipe.momentum, fast_dtype)] if groups[True] else [adamw]


def follow_schedule(optimisers: Iterable[Optimizer], recipe: Recipe, done: float) -> None:
    """Set the rate and momentum for the step that completes the share `done` of the training."""
    warmed = min(1.0, done / recipe.warmup_share) if recipe.warmup_share else 1.0
    descent = max(0.0, done - recipe.warmup_share) / (1 - recipe.warmup_share)
    rate = recipe.final_rate + (recipe.rate - recipe.final_rate) * (1 + math.cos(math.pi * descent)) / 2
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = warmed * rate * group["relative_rate"]
            if recipe.warmup_momentum is not None:
                group["momentum"] = recipe.warmup_momentum + warmed * (
                    recipe.momentum - recipe.warmup_momentum
                )
