"""Converting the networks to OpenVINO. Run as a program, it takes the weights' folder and the one to make."""

import os
import sys
import threading
import warnings
from pathlib import Path

import openvino
import torch
from torch import nn

from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged
from maskloop_models.sam2.networks import DecoderNetwork, EncoderNetwork, read_model
from maskloop_models.sam2.openvino_runtime import DECODER_FILE, ENCODER_FILE
from maskloop_models.sam2.records import INPUT_PX


def convert_encoder(network: EncoderNetwork, folder: Path) -> None:
    _convert(network, [((INPUT_PX, INPUT_PX, 3), torch.uint8)], folder / ENCODER_FILE)


def convert_decoder(network: DecoderNetwork, folder: Path) -> None:
    half = torch.float16
    inputs = [
        ((1, 4096, 256), half),
        ((1, -1, 256), half),
        ((1, -4, 128), half),
        ((-1,), torch.int64),
        ((1, -1, 256), torch.float32),
        ((1, -1), torch.int64),
    ]
    _convert(network, inputs, folder / DECODER_FILE)


def _convert(network: nn.Module, inputs: list[tuple[tuple[int, ...], torch.dtype]], file: Path) -> None:
    """A negative length marks an axis that varies, and gives its proportion to the others."""
    example = tuple(
        torch.zeros([n if n > 0 else -3 * n for n in shape], dtype=dtype) for shape, dtype in inputs
    )
    shapes = [openvino.PartialShape([max(n, -1) for n in shape]) for shape, _ in inputs]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(network.eval(), example, check_trace=False)
        model = openvino.convert_model(traced, example_input=example, input=shapes)
    openvino.save_model(model, file, compress_to_fp16=False)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds this pipe open and never writes
    os._exit(1)


def main(source: Path, target: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        model = read_model(source)
        with staged(target) as folder:
            folder.mkdir()
            convert_decoder(DecoderNetwork(model), folder)
            convert_encoder(EncoderNetwork(model), folder)
    except (MaskloopError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
