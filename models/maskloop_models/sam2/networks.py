"""SAM2 as two networks that PyTorch runs and trains, and that OpenVINO converts.

The layers and weights are those of transformers' `Sam2Model`. Only the order of the arithmetic differs.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Sam2Model
from transformers.utils import logging

from maskloop_core.errors import MaskloopError

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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


class EncoderNetwork(nn.Module):
    def __init__(self, model: Sam2Model) -> None:
        super().__init__()
        backbone, decoder = model.vision_encoder.backbone, model.mask_decoder
        self.patches, self.blocks, self.stage_ends = (
            backbone.patch_embed,
            backbone.blocks,
            backbone.stage_ends,
        )
        self.mean = nn.Buffer(255 * torch.tensor(_IMAGENET_MEAN))
        self.std = nn.Buffer(255 * torch.tensor(_IMAGENET_STD))
        self.positions = nn.Buffer(backbone._get_pos_embed((256, 256)).contiguous())
        self.no_memory = nn.Buffer(model.no_memory_embedding.flatten())
        top, coarse, medium, fine = model.vision_encoder.neck.convs
        self.top, self.coarse = _as_linear(top), _as_linear(coarse)
        self.medium, self.fine = _as_linear(medium, decoder.conv_s1), _as_linear(fine, decoder.conv_s0)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Turn (1024, 1024, 3) uint8 into the coarse, medium and fine features."""
        pixels = (rgb[None].float() - self.mean) / self.std
        hidden = self.patches(pixels.permute(0, 3, 1, 2)) + self.positions
        stages = []
        for index, block in enumerate(self.blocks):
            hidden = block(hidden)
            if index in self.stage_ends:
                stages.append(hidden[0])
        fine, medium, coarse, top = stages
        top = (self.top(top) + self.no_memory).reshape(32, 1, 32, 1, -1)
        coarse = (self.coarse(coarse).reshape(32, 2, 32, 2, -1) + top).reshape(64, 64, -1)
        return coarse.half(), self.medium(medium).half(), self.fine(fine).half()


def _as_linear(first: nn.Conv2d, *rest: nn.Conv2d) -> nn.Linear:
    """Multiply a chain of 1x1 convolutions out into one layer."""
    weight, bias = first.weight.flatten(1), first.bias
    for conv in rest:
        weight, bias = (
            conv.weight.flatten(1) @ weight,
            functional.linear(bias, conv.weight.flatten(1), conv.bias),
        )
    linear = nn.Linear(weight.shape[1], weight.shape[0])
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear.requires_grad_(False)


class DecoderNetwork(nn.Module):
    """The prompt encoder and mask decoder. B is prompts, T tokens, N image cells and W cells to draw."""

    def __init__(self, model: Sam2Model) -> None:
        super().__init__()
        prompts = model.prompt_encoder
        self.sam = model.mask_decoder
        self.roles = nn.Parameter(torch.cat([prompts.point_embed.weight, prompts.not_a_point_embed.weight]))
        self.no_mask = nn.Parameter(prompts.no_mask_embed.weight.clone())
        self.cell_positions = nn.Buffer(
            model.get_image_wide_positional_embeddings()[0].flatten(1).T.contiguous()
        )

    def forward(
        self, coarse: Tensor, medium: Tensor, fine: Tensor, drawn: Tensor, points: Tensor, roles: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return logits (B, W, 16, 4) and scores (B, 4) of four candidate masks."""
        sam = self.sam
        outputs = torch.cat([sam.obj_score_token.weight, sam.iou_token.weight, sam.mask_tokens.weight])
        prompt = torch.cat([outputs.expand(points.shape[0], -1, -1), points + self.roles[roles]], dim=1)
        tokens, cells = prompt, coarse.float() + self.no_mask
        for layer in sam.transformer.layers:
            if layer.skip_first_layer_pe:
                tokens = _among_tokens(layer.self_attn, tokens, tokens)
            else:
                tokens = tokens + _among_tokens(layer.self_attn, tokens + prompt, tokens)
            tokens = layer.layer_norm1(tokens)
            placed = cells + self.cell_positions
            read = _tokens_read_cells(layer.cross_attn_token_to_image, tokens + prompt, placed, cells)
            tokens = layer.layer_norm2(tokens + read)
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            read = _cells_read_tokens(layer.cross_attn_image_to_token, placed, tokens + prompt, tokens)
            cells = layer.layer_norm4(cells + read)
        tokens, prompt = (
            tokens[:, 1:6],
            prompt[:, 1:6],
        )  # only the score and mask tokens are read from here on
        final = sam.transformer.final_attn_token_to_image
        read = _tokens_read_cells(final, tokens + prompt, cells + self.cell_positions, cells)
        tokens = sam.transformer.layer_norm_final_attn(tokens + read)
        filters = [mlp(tokens[:, 1 + index]) for index, mlp in enumerate(sam.output_hypernetworks_mlps)]
        pixels = self._upscale(cells.index_select(1, drawn), medium.float(), fine.float())
        return pixels @ torch.stack(filters, dim=2), sam.iou_prediction_head(tokens[:, 0])

    def _upscale(self, cells: Tensor, medium: Tensor, fine: Tensor) -> Tensor:
        sam, norm = self.sam, self.sam.upscale_layer_norm
        halves = _split_in_four(sam.upscale_conv1, cells, medium)
        halves = functional.gelu(functional.layer_norm(halves, (64,), norm.weight, norm.bias, norm.eps))
        return functional.gelu(_split_in_four(sam.upscale_conv2, halves, fine))


def _split_in_four(conv: nn.ConvTranspose2d, cells: Tensor, skip: Tensor) -> Tensor:
    """A 2x2 transposed convolution of stride 2 treats each cell alone, so it needs no grid."""
    weight = conv.weight.permute(2, 3, 1, 0).flatten(0, 2)
    split = functional.linear(cells, weight, conv.bias.repeat(4)) + skip
    return split.reshape(cells.shape[0], -1, conv.out_channels)


def _by_head(attention: nn.Module, tokens: Tensor) -> Tensor:
    return tokens.unflatten(2, (attention.num_attention_heads, attention.head_dim)).transpose(1, 2)


def _weight_by_head(attention: nn.Module, weight: Tensor) -> Tensor:
    return weight.reshape(attention.num_attention_heads, attention.head_dim, -1)


def _among_tokens(attention: nn.Module, placed: Tensor, tokens: Tensor) -> Tensor:
    return attention(placed[None], placed[None], tokens[None])[0][0]


def _tokens_read_cells(attention: nn.Module, queries: Tensor, placed: Tensor, cells: Tensor) -> Tensor:
    queries = _by_head(attention, attention.q_proj(queries)) * attention.scaling
    queries = (queries @ _weight_by_head(attention, attention.k_proj.weight)).flatten(1, 2)
    read = (queries @ placed.transpose(1, 2)).softmax(-1) @ cells
    read = read.unflatten(1, (attention.num_attention_heads, -1))
    values = read @ _weight_by_head(attention, attention.v_proj.weight).transpose(1, 2)
    return attention.o_proj(values.transpose(1, 2).flatten(2) + attention.v_proj.bias)


def _cells_read_tokens(attention: nn.Module, placed: Tensor, keys: Tensor, tokens: Tensor) -> Tensor:
    keys = _by_head(attention, attention.k_proj(keys)) * attention.scaling
    offsets = keys @ _weight_by_head(attention, attention.q_proj.bias)
    keys = (keys @ _weight_by_head(attention, attention.q_proj.weight)).flatten(1, 2)
    scores = (keys @ placed.transpose(1, 2)).unflatten(1, (attention.num_attention_heads, -1)) + offsets
    values = _by_head(attention, attention.v_proj(tokens)) @ _weight_by_head(
        attention, attention.o_proj.weight.T
    )
    values = values + attention.o_proj.bias / attention.num_attention_heads
    return scores.softmax(2).flatten(1, 2).transpose(1, 2) @ values.flatten(1, 2)
