"""Which device runs a network, and in which precision. Importing this does not import PyTorch.

"cpu" runs frozen networks in OpenVINO and trains in PyTorch. "cuda", "cuda:N" and "mps" use PyTorch for both,
and so does "torch-cpu", in float32, which lets a GPU's code be tested without one.
"""

from __future__ import annotations

import platform
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from maskloop_core.errors import MaskloopError

if TYPE_CHECKING:
    import torch

_JETSON = Path("/etc/nv_tegra_release")


def choose_device(name: str = "auto", *, allow_mps: bool = True) -> str:
    """Return a GPU for "auto" if there is one, and any other name once it is known to work here."""
    if name == "auto":
        return _best_device(allow_mps)
    if name != "cpu":
        import torch

        try:
            torch.zeros(1, device=torch_device(name))
        except (AssertionError, ImportError, RuntimeError) as error:
            raise MaskloopError(
                f"PyTorch cannot use the device {name!r} here; choose auto, cpu, cuda, mps or torch-cpu."
            ) from error
    return name


def torch_device(device: str) -> str:
    return device.removeprefix("torch-")


def fast_dtype(device: str | torch.device) -> torch.dtype:
    """Return PyTorch's type for mixed precision, or float32 where the hardware would only emulate it."""
    import torch

    if str(device).startswith("cuda"):
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # The first asks the hardware. The second asks oneDNN, which heeds ONEDNN_MAX_CPU_ISA but also emulates.
    has_bf16 = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if str(device) == "cpu" and has_bf16 else torch.float32


def autocast(device: str) -> torch.autocast:
    """Compute in bf16 where the device does. Float16 is passed over, since it needs a scaled loss."""
    import torch

    kind = torch.device(torch_device(device)).type
    return torch.autocast(kind, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)


def torch_precision(device: str) -> str:
    """Name the precision that `autocast` gives."""
    import torch

    return "bf16" if fast_dtype(device) == torch.bfloat16 else "f32"


def cuda_or_cpu(device: str) -> str:
    """Return the device for a network that threads call side by side, which MPS does not allow."""
    return device if device.startswith("cuda") else "cpu"


def _best_device(allow_mps: bool) -> str:
    # Asking PyTorch costs seconds and hundreds of megabytes, so it is asked only where a GPU is likely.
    if shutil.which("nvidia-smi") or _JETSON.exists():
        import torch

        return "cuda" if torch.cuda.is_available() else "cpu"
    if allow_mps and (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        import torch

        return "mps" if torch.backends.mps.is_available() else "cpu"
    return "cpu"
