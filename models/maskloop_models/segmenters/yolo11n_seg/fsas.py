"""C2_FSAS: C2PSA's frame around FFTformer's frequency-domain attention (Kong et al. 2023)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from maskloop_models.yolo_setup import C2PSA, Conv

PATCH = 8


class ChannelNorm(nn.LayerNorm):
    """Normalises each pixel of an (N, C, H, W) map over its channels, in float32."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.float(), self.bias.float()
        pixels = functional.layer_norm(
            x.permute(0, 2, 3, 1).float(), self.normalized_shape, weight, bias, self.eps
        )
        return pixels.to(x.dtype).permute(0, 3, 1, 2)


class PatchSpectrum(nn.Module):
    """The normalised IFFT2(FFT2(Q) FFT2(K)) of every 8x8 patch, always in float32: float16 overflows.

    The transform is written as matrix products, which export to ONNX and TensorRT where an FFT does not.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = ChannelNorm(channels)
        u, v = np.divmod(np.arange(PATCH**2), PATCH)
        angles = 2 * np.pi / PATCH * (np.outer(u, u) + np.outer(v, v))
        # Not buffers, which `half()` would round.
        self.cos, self.sin = (torch.tensor(f(angles), dtype=torch.float32) for f in (np.cos, np.sin))

    def forward(self, query: Tensor, key: Tensor) -> Tensor:
        with torch.autocast(query.device.type, enabled=False):
            return self.norm(self.convolve(query.float(), key.float())).to(query.dtype)

    def convolve(self, query: Tensor, key: Tensor) -> Tensor:
        """Return the circular convolution of each patch, after padding with zeros to whole patches."""
        channels, height, width = query.shape[1:]
        rows, columns = (height + PATCH - 1) // PATCH, (width + PATCH - 1) // PATCH
        cos, sin = self.cos.to(query.device), self.sin.to(query.device)

        def spectrum(x: Tensor) -> tuple[Tensor, Tensor]:
            x = functional.pad(x, (0, columns * PATCH - width, 0, rows * PATCH - height))
            patches = x.reshape(-1, PATCH, columns, PATCH).transpose(1, 2).reshape(-1, PATCH**2)
            return patches @ cos, patches @ sin

        (a, b), (c, d) = spectrum(query), spectrum(key)
        patches = ((a * c - b * d) @ cos + (a * d + b * c) @ sin) / PATCH**2
        padded = patches.reshape(-1, columns, PATCH, PATCH).transpose(1, 2)
        return padded.reshape(-1, channels, rows * PATCH, columns * PATCH)[:, :, :height, :width]


class FSAS(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = 2 * channels
        self.qkv = nn.Sequential(
            nn.Conv2d(channels, 3 * hidden, 1),
            nn.Conv2d(3 * hidden, 3 * hidden, 3, padding=1, groups=3 * hidden),
        )
        self.spectrum = PatchSpectrum(hidden)
        self.project = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).chunk(3, dim=1)
        return self.project(value * self.spectrum(query, key))


class FSASBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(ChannelNorm(channels), FSAS(channels))
        self.feed_forward = nn.Sequential(
            ChannelNorm(channels), Conv(channels, 2 * channels), Conv(2 * channels, channels, act=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.feed_forward(x)


class C2FSAS(C2PSA):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels)
        self.m = FSASBlock(channels // 2)
