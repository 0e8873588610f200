"""What executes a network, and on which device. A runtime's library is imported only once it is chosen."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from maskloop_core.errors import MaskloopError
from maskloop_models.runtimes.devices import choose_device
from maskloop_models.segmenters.run import DEPLOYED_FILES, Run

RUNTIMES = ("pytorch", *DEPLOYED_FILES)

# A network behind a runtime: arrays in, arrays out, callable from any thread.
Graph = Callable[..., Sequence[np.ndarray]]


class Runtime(Protocol):
    description: str

    def __call__(self, images: NDArray[np.float32]) -> Sequence[NDArray[np.float32]]:
        """Run the network on (1, 3, H, W) RGB in 0-1."""


def open_runtime(run: Run, name: str = "auto", threads: int | None = None, streams: int = 1) -> Runtime:
    if name == "auto":
        name = _fastest(run)
    if name not in RUNTIMES:
        raise MaskloopError(f"There is no runtime {name!r}; choose auto or one of {', '.join(RUNTIMES)}.")
    if name == "pytorch":
        from maskloop_models.runtimes.pytorch import PyTorchRuntime

        return PyTorchRuntime(run.load_network().to(choose_device(allow_mps=False)))
    if not run.deployed(name).is_file():
        raise MaskloopError(f"{run.folder} has no {name} model; run `maskloop deploy RUN --format {name}`.")
    return open_file(run.deployed(name), threads, streams)


def open_file(path: Path, threads: int | None = None, streams: int = 1) -> Runtime:
    """Open a deployed model with the runtime that its suffix calls for."""
    if path.suffix == ".engine":
        from maskloop_models.runtimes.tensorrt_engine import TensorRtRuntime

        return TensorRtRuntime(path)
    if path.suffix == ".xml":
        from maskloop_models.runtimes.openvino_model import OpenVinoRuntime

        return OpenVinoRuntime(path, threads, streams)
    from maskloop_models.runtimes.onnx_model import OnnxRuntime

    return OnnxRuntime(path, threads)


def unloadable(path: Path) -> MaskloopError:
    return MaskloopError(f"{path} is damaged or was built for another machine; run `maskloop deploy` again.")


def _fastest(run: Run) -> str:
    if choose_device(allow_mps=False) == "cuda":
        return "tensorrt" if run.deployed("tensorrt").is_file() and find_spec("tensorrt") else "pytorch"
    on_cpu = ("openvino-int8", "openvino", "onnx")
    return next((name for name in on_cpu if run.deployed(name).is_file()), "pytorch")
