"""ONNX Runtime on the CPU."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from maskloop_models.privacy import without_telemetry
from maskloop_models.runtimes import unloadable

with without_telemetry:
    import onnxruntime


class OnnxRuntime:
    description = "ONNX Runtime"

    def __init__(self, path: Path, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 3  # errors only
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # decoding needs the cores
        try:
            with without_telemetry:
                self._session = onnxruntime.InferenceSession(
                    path, options, providers=["CPUExecutionProvider"]
                )
        except Exception as error:  # its errors have no narrower base class
            raise unloadable(path) from error

    def __call__(self, images: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        return self._session.run(None, {"images": images})
