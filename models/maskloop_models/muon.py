"""The Muon optimiser, which trains the default detector and the segmenters."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


class Muon(Optimizer):
    """Momentum whose step is made orthogonal (Jordan et al. 2024), scaled to AdamW's size (Liu et al. 2025).

    It takes matrices and convolution kernels, and orthogonalises in `dtype`. PyTorch's own takes no kernels,
    and computes in bfloat16 even on a CPU that lacks it.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        *,
        lr: float = 0.0,
        momentum: float = 0.95,
        weight_decay: float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)  # small products cost less together
            for kernel in group["params"]:
                if kernel.grad is not None:
                    by_shape[kernel.shape].append(kernel)
            for kernels in by_shape.values():
                self._update(kernels, group["lr"], group["momentum"], group["weight_decay"])

    def _update(self, kernels: list[Tensor], lr: float, momentum: float, weight_decay: float) -> None:
        directions = []
        for kernel in kernels:
            assert kernel.grad is not None
            if not (state := self.state[kernel]):
                state["mean"] = torch.zeros_like(kernel)
            state["mean"].lerp_(kernel.grad, 1 - momentum)
            directions.append(kernel.grad.lerp(state["mean"], momentum).flatten(1))
        updates = orthogonalised(torch.stack(directions).to(self._dtype))
        for kernel, update in zip(kernels, updates, strict=True):
            kernel.mul_(1 - lr * weight_decay)
            kernel.add_(update.reshape(kernel.shape), alpha=-lr * 0.2 * math.sqrt(max(update.shape)))


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring all singular values of (B, M, N) near 1, by five of Muon's quintic Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x
