"""The Muon optimiser, which trains the default detector and the segmenters."""

import math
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
