"""SAM2's image encoder, for PyTorch to run and OpenVINO to convert.

It computes what `Sam2Model.get_image_embeddings` does, with fewer copies of the large arrays. Cells
are held as (windows, cells, channels), and stay in their windows for as long as the blocks agree on them.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Sam2Model
from transformers.models.sam2.modeling_sam2 import Sam2MultiScaleBlock

from maskloop_core.geometry.mask import Window
from maskloop_models.sam2.inputs import cells_around
from maskloop_models.sam2.records import GRID, LOGIT_GRID

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SPARSE_WINDOW, _SPARSE_MARGIN = 16, 4  # in cells


class EncoderNetwork(nn.Module):
    def __init__(self, model: Sam2Model, *, sparse: bool = False) -> None:
        """With `sparse`, the blocks that attend to the whole image see only one in four of the far cells."""
        super().__init__()
        backbone, decoder = model.vision_encoder.backbone, model.mask_decoder
        self.mean = nn.Buffer(255 * torch.tensor(_IMAGENET_MEAN))
        self.std = nn.Buffer(255 * torch.tensor(_IMAGENET_STD))
        self.patches = backbone.patch_embed
        self.positions = nn.Buffer(backbone._get_pos_embed((LOGIT_GRID, LOGIT_GRID))[0].flatten(0, 1))
        self.blocks = nn.ModuleList(_Block(block, sparse) for block in backbone.blocks)
        self.stage_ends = backbone.stage_ends
        self.no_memory = nn.Buffer(model.no_memory_embedding.flatten())
        top, coarse, medium, fine = model.vision_encoder.neck.convs
        self.top, self.coarse = _multiplied_out(top), _multiplied_out(coarse)
        self.medium = _multiplied_out(medium, decoder.conv_s1)
        self.fine = _multiplied_out(fine, decoder.conv_s0)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Turn (1024, 1024, 3) uint8 into the coarse, medium and fine features."""
        pixels = (rgb[None].float() - self.mean) / self.std
        hidden = self.patches(pixels.permute(0, 3, 1, 2)).flatten(1, 2) + self.positions
        stages = []
        for index, block in enumerate(self.blocks):
            hidden = block(hidden)
            if index in self.stage_ends:
                stages.append(hidden)
        fine, medium, coarse, top = stages
        top = _as_grid(self.top(top) + self.no_memory)[:, None, :, None]
        coarse = (_in_pairs(_as_grid(self.coarse(coarse))) + top).reshape(GRID, GRID, -1)
        return coarse.half(), _as_grid(self.medium(medium)).half(), _as_grid(self.fine(fine)).half()


class _Block(nn.Module):
    """One block of Hiera. The first block of a stage halves the side."""

    def __init__(self, block: Sam2MultiScaleBlock, sparse: bool) -> None:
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
        self.is_sparse = sparse and not self.window
        if self.is_sparse:
            self.seen, self.log_counts = map(nn.Buffer, _cells_seen_by_windows())

    def forward(self, hidden: Tensor) -> Tensor:
        side = _side(hidden)
        window = self.window or side
        hidden = _regrouped(hidden, side if side % window else window, side)
        normed = self.norm1(hidden)
        windows = _regrouped(normed, window, side)
        queries, keys, values = self.query(windows), self.key(windows), self.value(windows)
        if self.shortcut:
            hidden, queries = _pooled(self.shortcut(normed)), _pooled(queries)
        if self.is_sparse:
            keys, values = (functional.embedding(self.seen, part[0]) for part in (keys, values))
            read = self._attend(_regrouped(queries, _SPARSE_WINDOW, side), keys, values, self.log_counts)
        else:
            read = self._attend(queries, keys, values)
        hidden = hidden + self.output(_regrouped(read, _size(hidden), _side(hidden)))
        return hidden + self.mlp(self.norm2(hidden))

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
        parts = [part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (queries, keys, values)]
        shape = parts[0].shape  # (windows, heads, queries, channels)
        if shape[1] == shape[2]:
            # In bf16, OpenVINO 2026.5 gets attention wrong if there are as many heads as queries.
            parts = [part.flatten(0, 1) for part in parts]
        read = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], bias)
        return read.reshape(shape).transpose(1, 2).reshape(queries.shape)


def _cells_seen_by_windows() -> tuple[Tensor, Tensor]:
    """Return the cells that each window attends to, (windows, N), and the log of how many each stands for."""
    near = _SPARSE_WINDOW + 2 * _SPARSE_MARGIN
    starts = np.clip(np.arange(0, GRID, _SPARSE_WINDOW) - _SPARSE_MARGIN, 0, GRID - near).tolist()
    seen = [cells_around(Window(x, y, x + near, y + near), block=2) for y in starts for x in starts]
    log_counts = np.log(seen[0].counts, dtype=np.float32)
    return torch.tensor(np.array([each.ids for each in seen])), torch.tensor(log_counts)[None, None, None]


def _size(windows: Tensor) -> int:
    return math.isqrt(int(windows.shape[1]))


def _side(windows: Tensor) -> int:
    return math.isqrt(int(windows.shape[0])) * _size(windows)


def _as_grid(windows: Tensor) -> Tensor:
    """Return (side, side, C)."""
    side, size = _side(windows), _size(windows)
    return windows.reshape(side // size, side // size, size, -1).transpose(1, 2).reshape(side, side, -1)


def _regrouped(windows: Tensor, size: int, side: int) -> Tensor:
    """Put a grid of this side into windows of another size. Padding is dropped, and added as zeros."""
    if _size(windows) == size:
        return windows
    grid, channels = _as_grid(windows)[:side, :side], int(windows.shape[-1])
    if padding := -side % size:
        grid = functional.pad(grid, (0, 0, 0, padding, 0, padding))
    across = (side + padding) // size
    return grid.reshape(across, size, across, -1).transpose(1, 2).reshape(-1, size * size, channels)


def _in_pairs(grid: Tensor) -> Tensor:
    """(..., rows, columns, C) to (-1, 2, columns / 2, 2, C)."""
    columns, channels = map(int, grid.shape[-2:])
    return grid.reshape(-1, 2, columns // 2, 2, channels)


def _pooled(windows: Tensor) -> Tensor:
    """2x2 max pooling that leaves the channels last."""
    count, cells, channels = map(int, windows.shape)
    pairs = _in_pairs(windows.unflatten(1, (_size(windows), -1)))
    return pairs.amax(dim=1).amax(dim=2).reshape(count, cells // 4, channels)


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
