"""TensorRT 10 or later, with PyTorch holding the GPU memory."""

import threading
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from maskloop_core.errors import MaskloopError
from maskloop_models.runtimes import unloadable

try:
    import tensorrt
except ModuleNotFoundError:
    raise MaskloopError(
        "TensorRT is not installed; install NVIDIA's `tensorrt` package (JetPack includes it), "
        "or use the format onnx-fp16 and build the engine on the device."
    ) from None


class TensorRtRuntime:
    description = "TensorRT FP16"

    def __init__(self, path: Path) -> None:
        self._runtime = tensorrt.Runtime(tensorrt.Logger(tensorrt.Logger.ERROR))  # must outlive the engine
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if self._engine is None:
            raise unloadable(path)
        self._context = self._engine.create_execution_context()
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self._output_names = sorted(set(names) - {"images"})  # detections come before prototypes
        self._stream = torch.cuda.Stream()
        self._lock = threading.Lock()

    def __call__(self, images: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        with self._lock, torch.cuda.stream(self._stream):
            self._context.set_input_shape("images", images.shape)
            tensors = {"images": torch.from_numpy(images).cuda()}
            for name in self._output_names:
                tensors[name] = torch.empty(tuple(self._context.get_tensor_shape(name)), device="cuda")
            for name, tensor in tensors.items():
                self._context.set_tensor_address(name, tensor.data_ptr())
            if not self._context.execute_async_v3(self._stream.cuda_stream):
                raise MaskloopError("TensorRT could not run the engine; deploy it again on this machine.")
            return [tensors[name].cpu().numpy() for name in self._output_names]


def build_engine(onnx_file: Path, smallest_px: int, largest_px: int) -> bytes:
    """Build for this GPU. Strong typing keeps each layer in the precision that the file gives it."""
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(onnx_file.read_bytes()):
        raise MaskloopError(f"TensorRT cannot read {onnx_file} ({parser.get_error(0).desc()}); upgrade it.")
    smallest, largest = (1, 3, smallest_px, smallest_px), (1, 3, largest_px, largest_px)
    profile = builder.create_optimization_profile()
    profile.set_shape("images", smallest, largest, largest)
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise MaskloopError("TensorRT could not build an engine; its own message is above.")
    return bytes(engine)
