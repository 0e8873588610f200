"""Reading Meta's weights into transformers' `Sam2Model`, whose layers both of our networks use."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import Sam2Model

from maskloop_core.errors import MaskloopError
from maskloop_models.sam2.decoder_network import DecoderNetwork
from maskloop_models.sam2.manifest import DECODER_TENSORS
from maskloop_models.weights import quiet_transformers


def read_model(folder: Path) -> Sam2Model:
    try:
        with (
            quiet_transformers()
        ):  # it warns that Meta's files describe the video model, of which this is a part
            model, report = Sam2Model.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    except Exception as error:  # JSON, safetensors and each check of the config have their own
        raise MaskloopError(
            f"{folder} cannot be read as SAM2.1 ({type(error).__name__}); download the model again."
        ) from error
    if report["missing_keys"]:
        raise MaskloopError(f"{folder} holds some other model; give one of facebook/sam2.1-hiera-*.")
    return model.eval().requires_grad_(False)


def read_decoder(folder: Path, tuned: Path | None = None) -> DecoderNetwork:
    network = DecoderNetwork(read_model(folder))
    if tuned:
        try:
            network.load_state_dict(load_file(tuned / DECODER_TENSORS))
        except (RuntimeError, SafetensorError) as error:
            raise MaskloopError(f"The decoder in {tuned} is damaged; tune one again.") from error
    return network
