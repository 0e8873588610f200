"""Writing OpenVINO's graphs, from PyTorch or ONNX."""

import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from maskloop_core.errors import MaskloopError
from maskloop_models.privacy import without_telemetry
from maskloop_models.runtimes.openvino_graph import OpenVinoGraph
from maskloop_models.runtimes.openvino_setup import CORE, native_precision, openvino

# bf16 moves an output by 1 to 2%. Wrongly optimised graphs have moved it by 15%, with plausible masks.
_MAX_RELATIVE_ERROR = 0.08


def patchwork(side_px: int) -> np.ndarray:
    """Return a square image of 64 colours, to check a conversion on."""
    squares = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    return squares.repeat(side_px // 8, axis=0).repeat(side_px // 8, axis=1)


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).mean() / max(np.abs(expected).mean(), 0.1))


def convert_traced(
    network: nn.Module, example: list[np.ndarray], shapes: list[list[int]], file: Path
) -> None:
    inputs = tuple(map(torch.tensor, example))
    # Tracing warns of each shape that it takes as fixed, which is what we want of it.
    with without_telemetry, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(network.eval(), inputs, check_trace=False)
        model = openvino.convert_model(
            traced, example_input=inputs, input=list(map(openvino.PartialShape, shapes))
        )
    openvino.save_model(model, file, compress_to_fp16=False)


def convert_checked(
    network: nn.Module, example: list[np.ndarray], shapes: list[list[int]], file: Path
) -> list[np.ndarray]:
    """Write the graph, check that it runs on this CPU as it does in PyTorch, and return its outputs."""
    convert_traced(network, example, shapes, file)
    with torch.no_grad():
        expected: tuple[Tensor, ...] = network(*map(torch.tensor, example))
    outputs = OpenVinoGraph(file, native_precision(), torch.get_num_threads())(*example)
    for output, reference in zip(outputs, (tensor.float().numpy() for tensor in expected), strict=True):
        if not relative_error(output, reference) <= _MAX_RELATIVE_ERROR:
            raise MaskloopError(
                f"OpenVINO {openvino.__version__} computes the {file.stem} network wrongly on this CPU; "
                "install another release of it, or choose the device torch-cpu."
            )
    return list(outputs)


def convert_onnx(source: Path, file: Path) -> None:
    with without_telemetry:
        openvino.save_model(openvino.convert_model(source), file, compress_to_fp16=False)


def fix_input_shape(source: Path, file: Path, shape: list[int]) -> None:
    model = CORE.read_model(source)
    model.reshape(shape)
    openvino.save_model(model, file, compress_to_fp16=False)
