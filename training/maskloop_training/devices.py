"""Where a training runs, and how much it takes at once."""

import torch

from maskloop_core.errors import MaskloopError
from maskloop_models.runtimes.devices import choose_device

_PIXELS_AT_ONCE = {"cpu": 8 * 640**2, "cuda": 16 * 640**2}  # about 4 GB of activations


def parse_devices(text: str) -> tuple[torch.device, ...]:
    """Read `auto`, or a device for each process, such as `cuda:0,cuda:1`."""
    names = [choose_device(allow_mps=False)] if text == "auto" else [name.strip() for name in text.split(",")]
    if set(names) == {"cpu"}:
        return (torch.device("cpu"),) * len(names)
    names = ["cuda:0" if name == "cuda" else name for name in names]
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if len(set(names) & set(present)) < len(names):
        raise MaskloopError(
            f"Cannot train on {text!r}; this machine has {', '.join(['cpu', *present])}. "
            "Name the CPU, or different GPUs separated by commas."
        )
    return tuple(map(torch.device, names))


def tiles_at_once(device: torch.device, size_hw: tuple[int, int]) -> int:
    """A larger batch is taken in chunks, whose gradients add up."""
    return max(2, _PIXELS_AT_ONCE[device.type] // (size_hw[0] * size_hw[1]))


def loading_workers(device: torch.device) -> int:
    """On a CPU, making a tile costs a twentieth of learning from it."""
    cores = torch.get_num_threads()  # this process's share
    return min(8, cores - 1 if device.type == "cuda" else cores // 8)
