"""Rewriting a checkpoint of Meta's own code as a folder like those on the hub. No pickled code is run."""

import re
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import Sam2Config, Sam2Model

from maskloop_core.errors import MaskloopError
from maskloop_models.sam2.child_process import serve_parent
from maskloop_models.weights import TENSORS_FILE


class _Size(NamedTuple):
    width: int
    heads: int
    blocks: tuple[int, ...]
    global_blocks: tuple[int, ...]
    windows: tuple[int, ...] = (8, 4, 14, 7)


_SIZES = (  # tiny, small, base-plus and large, alike in SAM2 and SAM2.1
    _Size(96, 1, (1, 2, 7, 2), (5, 7, 9)),
    _Size(96, 1, (1, 2, 11, 2), (7, 10, 13)),
    _Size(112, 2, (2, 3, 16, 3), (12, 16, 20)),
    _Size(144, 2, (2, 6, 36, 4), (23, 33, 43), (8, 4, 16, 8)),
)

# From Meta's names to transformers', applied in turn.
_RENAMES = {
    r"^image_encoder\.trunk": "vision_encoder.backbone",
    r"^image_encoder\.(neck\.convs\.\d)\.conv": r"vision_encoder.\1",
    r"^sam_": "",
    r"^no_mem_embed": "no_memory_embedding",
    r"patch_embed\.proj": "patch_embed.projection",
    r"pe_layer\.positional_encoding_gaussian_matrix": "shared_embedding.positional_embedding",
    r"\.norm": ".layer_norm",
    r"out_proj": "o_proj",
    r"mlp\.layers\.1": "mlp.proj_out",
    r"(mlp|mlps\.\d|head)\.layers\.0": r"\1.proj_in",
    r"(mlps\.\d|head)\.layers\.1": r"\1.layers.0",
    r"(mlps\.\d|head)\.layers\.2": r"\1.proj_out",
    r"mask_downscaling\.0": "mask_embed.conv1",
    r"mask_downscaling\.1": "mask_embed.layer_norm1",
    r"mask_downscaling\.3": "mask_embed.conv2",
    r"mask_downscaling\.4": "mask_embed.layer_norm2",
    r"mask_downscaling\.6": "mask_embed.conv3",
    r"output_upscaling\.0": "upscale_conv1",
    r"output_upscaling\.1": "upscale_layer_norm",
    r"output_upscaling\.3": "upscale_conv2",
}


def rewrite(folder: Path, checkpoint: Path) -> None:
    """Keep the tensors that images need, and drop those of the video model."""
    tensors = {_renamed(name): tensor for name, tensor in _read(checkpoint).items()}
    try:
        config = _config(tensors)
        points = [tensors[f"prompt_encoder.point_embeddings.{role}.weight"] for role in range(4)]
        tensors["prompt_encoder.point_embed.weight"] = torch.cat(points)
        frequencies = tensors["prompt_encoder.shared_embedding.positional_embedding"]
        tensors["shared_image_embedding.positional_embedding"] = frequencies.clone()
        with torch.device("meta"):
            model = Sam2Model(config)
        needed = {name: tensors[name].float().contiguous() for name in model.state_dict()}
        model.load_state_dict(needed, assign=True)  # checks the shapes
    except (KeyError, RuntimeError) as error:
        raise MaskloopError(
            f"{checkpoint} is not a whole SAM2 of one of Meta's four sizes; give a checkpoint such as "
            "sam2.1_hiera_tiny.pt, with any adapters merged into it."
        ) from error
    config.save_pretrained(folder)
    save_file(needed, folder / TENSORS_FILE)


def _read(checkpoint: Path) -> dict[str, Tensor]:
    """Meta's releases and trainer put the tensors under "model". Fine-tuning scripts often save them bare."""
    try:
        stored = torch.load(checkpoint, map_location="cpu", weights_only=True)
        return {name.removeprefix("module."): each for name, each in stored.get("model", stored).items()}
    except Exception as error:  # the loader passes on whatever unpickling raises
        raise MaskloopError(
            f"{checkpoint} is damaged or holds more than tensors ({type(error).__name__}); download it "
            "again, or save the model's state_dict() alone."
        ) from error


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _config(tensors: dict[str, Tensor]) -> Sam2Config:
    depth = sum(name.endswith("attn.qkv.weight") for name in tensors)
    size = {sum(size.blocks): size for size in _SIZES}[depth]
    widths = [size.width << stage for stage in range(4)]
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": size.width,
        "embed_dim_per_stage": widths,
        "num_attention_heads": size.heads,
        "num_attention_heads_per_stage": [size.heads << stage for stage in range(4)],
        "blocks_per_stage": list(size.blocks),
        "global_attention_blocks": list(size.global_blocks),
        "window_size_per_stage": list(size.windows),
        "window_positional_embedding_background_size": list(
            tensors["vision_encoder.backbone.pos_embed"].shape[2:]
        ),
    }
    return Sam2Config(vision_config={"backbone_config": backbone, "backbone_channel_list": widths[::-1]})


if __name__ == "__main__":
    serve_parent(rewrite)
