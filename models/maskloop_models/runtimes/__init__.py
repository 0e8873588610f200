"""What executes a network, and on which device. A runtime's library is imported only once it is chosen."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from maskloop_core.errors import MaskloopError

# A network behind a runtime: arrays in, arrays out, callable from any thread.
Graph = Callable[..., Sequence[np.ndarray]]


class Runtime(Protocol):
    description: str

    def __call__(self, images: NDArray[np.float32]) -> Sequence[NDArray[np.float32]]:
        """Run the network on (1, 3, H, W) RGB in 0-1."""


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
