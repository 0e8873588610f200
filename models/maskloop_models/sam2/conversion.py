"""Converting the networks to OpenVINO. Run as a program, it takes the weights' folder and the one to make."""

import os
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import openvino
import torch
from torch import Tensor, nn

from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged
from maskloop_core.geometry.mask import Window
from maskloop_models.openvino_setup import native_precision
from maskloop_models.sam2.decoder_network import DecoderNetwork
from maskloop_models.sam2.encoder_network import EncoderNetwork
from maskloop_models.sam2.inputs import (
    LOGITS_OF_CELL,
    cell_inputs,
    cells_around,
    previous_inputs,
    prompt_inputs,
)
from maskloop_models.sam2.openvino_runtime import DECODER_FILE, ENCODER_FILE, OpenVinoGraph
from maskloop_models.sam2.pretrained import read_model
from maskloop_models.sam2.records import INPUT_PX, LEVELS, Features, Prompt

# bf16 moves an output by 1 to 2%. Wrongly optimised graphs have moved it by 15%, with plausible masks.
_MAX_RELATIVE_ERROR = 0.08


def convert_encoder(network: EncoderNetwork, folder: Path) -> Features:
    """Return the features of the test pattern that checked the conversion."""
    squares = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    rgb = squares.repeat(INPUT_PX // 8, axis=0).repeat(INPUT_PX // 8, axis=1)
    return dict(
        zip(LEVELS, convert_checked(network, [rgb], [list(rgb.shape)], folder / ENCODER_FILE), strict=True)
    )


def convert_decoder(network: DecoderNetwork, features: Features, folder: Path) -> None:
    """Convert for one prompt at a time, with any number of cells and points."""
    cells = cells_around(Window(16, 16, 48, 48))
    previous = np.linspace(-8, 8, LOGITS_OF_CELL[cells.ids].size)
    example = [
        *cell_inputs(features, cells),
        *previous_inputs([previous], len(cells.ids)),
        *prompt_inputs([Prompt(None, ((450, 450),), (True,))], (INPUT_PX, INPUT_PX), network.frequencies),
    ]
    shapes = [[1, -1 if array.size > 1 else 1, *array.shape[2:]] for array in example]
    convert_checked(network, example, shapes, folder / DECODER_FILE)


def convert_checked(
    network: nn.Module, example: list[np.ndarray], shapes: list[list[int]], file: Path
) -> list[np.ndarray]:
    """Write the graph, check that it runs on this CPU as it does in PyTorch, and return its outputs."""
    inputs = tuple(map(torch.tensor, example))
    # Tracing warns of each shape that it takes as fixed, which is what we want of it.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected: tuple[Tensor, ...] = network.eval()(*inputs)
        traced = torch.jit.trace(network, inputs, check_trace=False)
        model = openvino.convert_model(
            traced, example_input=inputs, input=list(map(openvino.PartialShape, shapes))
        )
    openvino.save_model(model, file, compress_to_fp16=False)
    outputs = OpenVinoGraph(file, native_precision(), torch.get_num_threads())(*example)
    for output, reference in zip(outputs, (tensor.float().numpy() for tensor in expected), strict=True):
        if not np.abs(output - reference).mean() <= _MAX_RELATIVE_ERROR * max(np.abs(reference).mean(), 0.1):
            raise MaskloopError(
                f"OpenVINO {openvino.__version__} computes the {file.stem} network wrongly on this CPU; "
                "install another release of it, or choose the device torch-cpu."
            )
    return list(outputs)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds this pipe open and never writes
    os._exit(1)


def main(source: Path, target: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        model = read_model(source)
        with staged(target) as folder:
            folder.mkdir()
            features = convert_encoder(EncoderNetwork(model), folder)
            convert_decoder(DecoderNetwork(model), features, folder)
    except (MaskloopError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
