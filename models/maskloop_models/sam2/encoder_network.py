"""SAM2's image encoder, for PyTorch to run and OpenVINO to convert.

It computes what `Sam2Model.get_image_embeddings` does, with fewer copies of the large arrays.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Sam2Model
from transformers.models.sam2.modeling_sam2 import Sam2MultiScaleBlock

from maskloop_models.sam2.records import GRID, LOGIT_GRID

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class EncoderNetwork(nn.Module):
    def __init__(self, model: Sam2Model) -> None:
        super().__init__()
        backbone, decoder = model.vision_encoder.backbone, model.mask_decoder
        self.mean = nn.Buffer(255 * torch.tensor(_IMAGENET_MEAN))
        self.std = nn.Buffer(255 * torch.tensor(_IMAGENET_STD))
        self.patches = backbone.patch_embed
        self.positions = nn.Buffer(backbone._get_pos_embed((LOGIT_GRID, LOGIT_GRID))[0].contiguous())
        self.blocks = nn.ModuleList(_Block(block) for block in backbone.blocks)
        self.stage_ends = backbone.stage_ends
        self.no_memory = nn.Buffer(model.no_memory_embedding.flatten())
        top, coarse, medium, fine = model.vision_encoder.neck.convs
        self.top, self.coarse = _multiplied_out(top), _multiplied_out(coarse)
        self.medium = _multiplied_out(medium, decoder.conv_s1)
        self.fine = _multiplied_out(fine, decoder.conv_s0)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Turn (1024, 1024, 3) uint8 into the coarse, medium and fine features."""
        pixels = (rgb[None].float() - self.mean) / self.std
        hidden = self.patches(pixels.permute(0, 3, 1, 2))[0] + self.positions
        stages = []
        for index, block in enumerate(self.blocks):
            hidden = block(hidden)
            if index in self.stage_ends:
                stages.append(hidden)
        fine, medium, coarse, top = stages
        top = (self.top(top) + self.no_memory)[:, None, :, None]
        coarse = (_in_pairs(self.coarse(coarse)) + top).reshape(GRID, GRID, -1)
        return coarse.half(), self.medium(medium).half(), self.fine(fine).half()


class _Block(nn.Module):
    """One block of Hiera on (side, side, channels). The first block of a stage halves the side."""

    def __init__(self, block: Sam2MultiScaleBlock) -> None:
        super().__init__()
        attention = block.attn
        self.window, self.heads = block.window_size, attention.num_attention_heads
        self.norm1, self.norm2, self.mlp = block.layer_norm1, block.layer_norm2, block.mlp
        self.shortcut = block.proj if block.query_stride else None
        # Splitting the output of one layer would copy it.
        self.query, self.key, self.value = map(
            _linear, attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
        )
        self.output = attention.proj

    def forward(self, hidden: Tensor) -> Tensor:
        normed = self.norm1(hidden)
        windows = _into_windows(normed, self.window or int(hidden.shape[0]))
        queries = self.query(windows)
        if self.shortcut:
            hidden, queries = _pooled(self.shortcut(normed)), _pooled(queries)
        read = self._attend(queries, self.key(windows), self.value(windows))
        hidden = hidden + self.output(_out_of_windows(read, int(hidden.shape[0])))
        return hidden + self.mlp(self.norm2(hidden))

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        parts = [
            part.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (queries, keys, values)
        ]
        shape = parts[0].shape  # (windows, heads, queries, channels)
        if shape[1] == shape[2]:
            # In bf16, OpenVINO 2026.5 gets attention wrong if there are as many heads as queries.
            parts = [part.flatten(0, 1) for part in parts]
        read = functional.scaled_dot_product_attention(*parts)
        return read.reshape(shape).transpose(1, 2).reshape(queries.shape)


def _into_windows(grid: Tensor, window: int) -> Tensor:
    """(side, side, C) to (windows, window, window, C), padded with zeros."""
    side, _, channels = map(int, grid.shape)
    if padding := -side % window:
        grid = functional.pad(grid, (0, 0, 0, padding, 0, padding))
    across = (side + padding) // window
    return grid.reshape(across, window, across, -1).transpose(1, 2).reshape(-1, window, window, channels)


def _out_of_windows(windows: Tensor, side: int) -> Tensor:
    _, window, _, channels = map(int, windows.shape)
    across = -(-side // window)
    grid = windows.reshape(across, across, window, -1).transpose(1, 2).reshape(across * window, -1, channels)
    return grid[:side, :side]


def _in_pairs(grid: Tensor) -> Tensor:
    """(..., rows, columns, C) to (-1, 2, columns / 2, 2, C)."""
    columns, channels = map(int, grid.shape[-2:])
    return grid.reshape(-1, 2, columns // 2, 2, channels)


def _pooled(grid: Tensor) -> Tensor:
    """2x2 max pooling that leaves the channels last."""
    *leading, rows, columns, channels = map(int, grid.shape)
    return _in_pairs(grid).amax(dim=1).amax(dim=2).reshape(*leading, rows // 2, columns // 2, channels)


def _multiplied_out(first: nn.Conv2d, second: nn.Conv2d | None = None) -> nn.Linear:
    """Turn a 1x1 convolution, or two in a row, into one layer."""
    if second is None:
        return _linear(first.weight.flatten(1), first.bias)
    assert first.bias is not None
    weight = second.weight.flatten(1)
    return _linear(weight @ first.weight.flatten(1), functional.linear(first.bias, weight, second.bias))


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0])
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear.requires_grad_(False)
