"""SAM2's prompt encoder and mask decoder, for PyTorch to run and train and OpenVINO to convert.

Given every cell of an image, it computes what `Sam2Model` does. Two things make it cheaper:

- Nothing in the decoder needs a grid, so it takes any list of cells, each standing for one or more.
- Attention's projections are applied to the ten or so tokens and not to the thousands of cells.

B counts prompts, P their points, T tokens and N cells. Cells may have a B of 1, for all prompts to share.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Sam2Model
from transformers.models.sam2.modeling_sam2 import Sam2Attention, Sam2LayerNorm

_SCORE_AND_MASK_TOKENS = slice(1, 6)


class DecoderNetwork(nn.Module):
    def __init__(self, model: Sam2Model) -> None:
        super().__init__()
        prompts = model.prompt_encoder
        self.sam, self.mask_embedding = model.mask_decoder, prompts.mask_embed
        self.roles = nn.Parameter(torch.cat([prompts.point_embed.weight, prompts.not_a_point_embed.weight]))
        self.no_mask = nn.Parameter(prompts.no_mask_embed.weight.clone())
        self.frequencies = prompts.shared_embedding.positional_embedding.numpy()
        positions = model.get_image_wide_positional_embeddings()[0]
        self.positions = nn.Buffer(positions.flatten(1).T.contiguous(), persistent=False)

    def forward(
        self,
        ids: Tensor,  # (B, N): where each cell lies
        log_counts: Tensor,  # (B, N): how many cells it stands for
        coarse: Tensor,  # (B, N, 256)
        medium: Tensor,  # (B, N, 4 * 64)
        fine: Tensor,  # (B, 4 * N, 4 * 32)
        previous: Tensor,  # (B, N, 16): logits of the mask to correct
        has_previous: Tensor,  # (B, 1): 0 or 1
        points: Tensor,  # (B, P, 256): Fourier features
        roles: Tensor,  # (B, P)
    ) -> tuple[Tensor, Tensor]:
        """Return the logits (B, 4, 16 * N) and the predicted IoU (B, 4) of four candidate masks."""
        sam = self.sam
        outputs = torch.cat([sam.obj_score_token.weight, sam.iou_token.weight, sam.mask_tokens.weight])
        points = points + functional.embedding(roles, self.roles)
        prompt = torch.cat([outputs.expand(points.shape[0], -1, -1), points], dim=1)
        cells = coarse.float() + self.no_mask + has_previous[:, None] * (self._embed(previous) - self.no_mask)
        positions = functional.embedding(ids, self.positions)
        tokens, cells = self._exchange(prompt, cells, positions, log_counts[:, None])
        filters = [mlp(tokens[:, 1 + index]) for index, mlp in enumerate(sam.output_hypernetworks_mlps)]
        pixels = self._upscale(cells, medium.float(), fine.float())
        logits = torch.stack(filters, dim=1) @ pixels.transpose(1, 2)
        return logits.float(), sam.iou_prediction_head(tokens[:, 0]).float()

    def _embed(self, logits: Tensor) -> Tensor:
        layers = self.mask_embedding
        quarters = _activated(layers.layer_norm1, _merge(layers.conv1, logits.unflatten(2, (4, 4))))
        return _merge(layers.conv3, _activated(layers.layer_norm2, _merge(layers.conv2, quarters.flatten(2))))

    def _exchange(
        self, prompt: Tensor, cells: Tensor, positions: Tensor, log_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The two-way transformer. It returns the score token, the four mask tokens, and the cells."""
        transformer, tokens = self.sam.transformer, prompt
        for layer in transformer.layers:
            if layer.skip_first_layer_pe:
                tokens = _tokens_read_tokens(layer.self_attn, tokens, tokens)
            else:
                tokens = tokens + _tokens_read_tokens(layer.self_attn, tokens + prompt, tokens)
            tokens = layer.layer_norm1(tokens)
            placed = cells + positions
            read = _tokens_read_cells(
                layer.cross_attn_token_to_image, tokens + prompt, placed, cells, log_counts
            )
            tokens = layer.layer_norm2(tokens + read)
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            read = _cells_read_tokens(layer.cross_attn_image_to_token, placed, tokens + prompt, tokens)
            cells = layer.layer_norm4(cells + read)
        tokens, prompt = tokens[:, _SCORE_AND_MASK_TOKENS], prompt[:, _SCORE_AND_MASK_TOKENS]
        final = transformer.final_attn_token_to_image
        read = _tokens_read_cells(final, tokens + prompt, cells + positions, cells, log_counts)
        return transformer.layer_norm_final_attn(tokens + read), cells

    def _upscale(self, cells: Tensor, medium: Tensor, fine: Tensor) -> Tensor:
        sam = self.sam
        quarters = _activated(sam.upscale_layer_norm, _split_in_four(sam.upscale_conv1, cells, medium))
        return functional.gelu(_split_in_four(sam.upscale_conv2, quarters, fine))


def _activated(norm: Sam2LayerNorm, parts: Tensor) -> Tensor:
    return functional.gelu(
        functional.layer_norm(parts, norm.normalized_shape, norm.weight, norm.bias, norm.eps)
    )


def _merge(conv: nn.Conv2d, parts: Tensor) -> Tensor:
    """A convolution whose stride is its size is a linear layer on each cell alone."""
    return functional.linear(parts, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias)


def _split_in_four(conv: nn.ConvTranspose2d, cells: Tensor, skip: Tensor) -> Tensor:
    """So is a 2x2 transposed convolution of stride 2."""
    assert conv.bias is not None
    weight = conv.weight.permute(2, 3, 1, 0).flatten(0, 2)
    split = functional.linear(cells, weight, torch.cat([conv.bias] * 4)) + skip
    return split.reshape(cells.shape[0], -1, conv.out_channels)


def _tokens_read_tokens(attention: Sam2Attention, placed: Tensor, tokens: Tensor) -> Tensor:
    read = functional.scaled_dot_product_attention(
        _by_head(attention, attention.q_proj(placed)),
        _by_head(attention, attention.k_proj(placed)),
        _by_head(attention, attention.v_proj(tokens)),
    )
    return attention.o_proj(read.transpose(1, 2).flatten(2))


def _tokens_read_cells(
    attention: Sam2Attention, tokens: Tensor, placed: Tensor, cells: Tensor, log_counts: Tensor
) -> Tensor:
    """The keys' bias shifts all of a token's scores alike, so the softmax cancels it."""
    queries = _by_head(attention, attention.q_proj(tokens)) * attention.scaling
    queries = (queries @ _rows_by_head(attention, attention.k_proj.weight)).flatten(
        1, 2
    )  # (B, heads * T, 256)
    read = (queries @ placed.transpose(1, 2) + log_counts).softmax(-1) @ cells
    read = read.unflatten(1, (attention.num_attention_heads, -1))
    values = read @ _rows_by_head(attention, attention.v_proj.weight).transpose(1, 2)
    return attention.o_proj(values.transpose(1, 2).flatten(2) + attention.v_proj.bias)


def _cells_read_tokens(
    attention: Sam2Attention, placed: Tensor, placed_tokens: Tensor, tokens: Tensor
) -> Tensor:
    """Each head's weights sum to one, so each can carry its share of the output's bias."""
    heads = attention.num_attention_heads
    keys = _by_head(attention, attention.k_proj(placed_tokens)) * attention.scaling
    offsets = keys @ _rows_by_head(attention, attention.q_proj.bias)
    keys = (keys @ _rows_by_head(attention, attention.q_proj.weight)).flatten(1, 2)  # (B, heads * T, 256)
    scores = (keys @ placed.transpose(1, 2)).unflatten(1, (heads, -1)) + offsets  # (B, heads, T, N)
    values = _by_head(attention, attention.v_proj(tokens)) @ _rows_by_head(
        attention, attention.o_proj.weight.T
    )
    values = values + attention.o_proj.bias / heads
    return scores.softmax(2).flatten(1, 2).transpose(1, 2) @ values.flatten(1, 2)


def _by_head(attention: Sam2Attention, tokens: Tensor) -> Tensor:
    """(B, T, heads * D) to (B, heads, T, D)."""
    return tokens.unflatten(2, (attention.num_attention_heads, attention.head_dim)).transpose(1, 2)


def _rows_by_head(attention: Sam2Attention, weight: Tensor) -> Tensor:
    """(heads * D, C) to (heads, D, C)."""
    return weight.reshape(attention.num_attention_heads, attention.head_dim, -1)
