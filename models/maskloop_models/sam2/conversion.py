"""Converting the networks to OpenVINO."""

from pathlib import Path

import numpy as np

from maskloop_core.geometry.mask import Window
from maskloop_models.encoders import SAM2, Features
from maskloop_models.runtimes.openvino_conversion import convert_checked, patchwork
from maskloop_models.runtimes.openvino_setup import has_fast_int8
from maskloop_models.runtimes.pytorch import TorchGraph
from maskloop_models.sam2.child_process import serve_parent
from maskloop_models.sam2.decoder_network import DecoderNetwork
from maskloop_models.sam2.encoder import Encoder
from maskloop_models.sam2.encoder_network import EncoderNetwork
from maskloop_models.sam2.inputs import (
    LOGITS_OF_CELL,
    cell_inputs,
    cells_around,
    previous_inputs,
    prompt_inputs,
)
from maskloop_models.sam2.int8_encoder import convert_int8_encoder
from maskloop_models.sam2.manifest import DECODER_FILE, ENCODER_FILE
from maskloop_models.sam2.pretrained import read_decoder, read_model
from maskloop_models.sam2.records import INPUT_PX, Prompt


def convert_encoder(network: EncoderNetwork, folder: Path) -> Features:
    """Return the features of the test pattern that checked the conversion."""
    rgb = patchwork(INPUT_PX)
    levels = convert_checked(network, [rgb], [list(rgb.shape)], folder / ENCODER_FILE)
    return dict(zip(SAM2.levels, levels, strict=True))


def convert_decoder(network: DecoderNetwork, features: Features, folder: Path) -> None:
    """Convert for any number of prompts, cells and points."""
    cells = cells_around(Window(16, 16, 48, 48))
    previous = np.linspace(-8, 8, LOGITS_OF_CELL[cells.ids].size)
    example = [
        *cell_inputs(features, cells),
        *previous_inputs([previous], len(cells.ids)),
        *prompt_inputs([Prompt(None, ((450, 450),), (True,))], (INPUT_PX, INPUT_PX), network.frequencies),
    ]
    shapes = [[-1, -1 if array.size > 1 else 1, *array.shape[2:]] for array in example]
    convert_checked(network, [array.repeat(2, axis=0) for array in example], shapes, folder / DECODER_FILE)


def convert(folder: Path, source: Path, tuned: Path | None = None) -> None:
    """Write all graphs, or a tuned decoder's alone."""
    model = read_model(source)
    encoder, decoder = EncoderNetwork(model), read_decoder(source, tuned)
    if tuned:
        features = Encoder("", TorchGraph(encoder, "cpu")).encode(patchwork(INPUT_PX))
    else:
        features = convert_encoder(encoder, folder)
        if has_fast_int8():
            convert_int8_encoder(model, folder)
    convert_decoder(decoder, features, folder)


if __name__ == "__main__":
    serve_parent(convert)
