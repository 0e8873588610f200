"""OpenVINO on the CPU."""

import threading
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from maskloop_models.runtimes import unloadable
from maskloop_models.runtimes.openvino_setup import CORE, cpu_config, native_precision, openvino

COMPILED_SHAPES = 8


class OpenVinoRuntime:
    """Compiles the model for each input shape that it meets, since a fixed shape runs faster."""

    def __init__(
        self, path: Path, threads: int | None = None, streams: int = 1, precision: str | None = None
    ) -> None:
        try:
            self._model = CORE.read_model(path)
        except RuntimeError as error:
            raise unloadable(path) from error
        precision = precision or native_precision()
        quantised = any(node.get_type_name() == "FakeQuantize" for node in self._model.get_ops())
        self.description = f"OpenVINO {'int8' if quantised else precision}"
        self._config = cpu_config(precision, threads) | {"NUM_STREAMS": streams}
        self._compiled_for = lru_cache(COMPILED_SHAPES)(self._compile)
        self._lock = threading.Lock()

    def _compile(self, shape: tuple[int, ...]) -> openvino.CompiledModel:
        model = self._model.clone()
        model.reshape(list(shape))
        return CORE.compile_model(model, "CPU", self._config)

    def __call__(self, images: NDArray[np.float32]) -> tuple[NDArray[np.float32], ...]:
        with self._lock:
            compiled = self._compiled_for(images.shape)
        request = compiled.create_infer_request()
        return request.infer([images], share_inputs=True, share_outputs=True).to_tuple()
