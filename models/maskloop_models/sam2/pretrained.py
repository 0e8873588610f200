"""Reading Meta's weights into transformers' `Sam2Model`, whose layers both of our networks use."""

from pathlib import Path

import torch
from transformers import Sam2Model
from transformers.utils import logging

from maskloop_core.errors import MaskloopError


def read_model(folder: Path) -> Sam2Model:
    # Meta's files describe the video model, of which this is a part; transformers warns about that.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        model, report = Sam2Model.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    except Exception as error:  # JSON, safetensors and each check of the config have their own
        raise MaskloopError(
            f"{folder} cannot be read as SAM2.1 ({type(error).__name__}); download the model again."
        ) from error
    if report["missing_keys"]:
        raise MaskloopError(f"{folder} holds some other model; give one of facebook/sam2.1-hiera-*.")
    return model.eval().requires_grad_(False)
