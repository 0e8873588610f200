"""Running a converted network of any inputs and outputs on a CPU."""

import threading
from functools import cached_property
from pathlib import Path

import numpy as np

from maskloop_core.errors import MaskloopError
from maskloop_models.runtimes.openvino_setup import CORE, cpu_config, openvino


class OpenVinoGraph:
    """A converted network. It is compiled at its first use, and serves one call at a time."""

    def __init__(self, file: Path, precision: str, threads: int | None, *, any_batch: bool = False) -> None:
        """With `any_batch`, the first axis of every input may have any length."""
        try:
            self._model = CORE.read_model(file)
        except RuntimeError as error:
            raise MaskloopError(f"{file} is damaged; delete its folder to have it made again.") from error
        if any_batch:
            self._model.reshape({port: [-1, *list(port.partial_shape)[1:]] for port in self._model.inputs})
        self._config = cpu_config(precision, threads)
        self._lock = threading.Lock()

    @cached_property
    def _request(self) -> openvino.InferRequest:
        return CORE.compile_model(self._model, "CPU", self._config).create_infer_request()

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        with self._lock:
            return self._request.infer(inputs, share_inputs=True).to_tuple()
