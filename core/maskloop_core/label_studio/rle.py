"""The run-length code of brush regions: a bit stream over the frame's RGBA values, row by row.

The header holds the number of values (32 bits), the width of a value less one (5) and four widths for
length fields, each less one (4). A block holds a repeat flag (1), the choice of length width (2), the
length less one, and then one value to repeat or that many literal values.
"""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rle import bounds_to_mask, enumerate_repeats, mask_to_bounds

MAX_RLE_BYTES = 8_000_000
_CHANNELS = 4
_HEADER_BITS = 53
_LENGTH_WIDTHS = (3, 4, 8, 16)  # the editor's own
_LONGEST_BLOCK = 1 << 16
_BLOCK_BITS = 27  # of a repeat with the widest length field, the only block written here


def mask_to_rle(mask: Mask, size_hw: tuple[int, int]) -> list[int]:
    total = size_hw[0] * size_hw[1] * _CHANNELS
    lengths = np.diff(mask_to_bounds(mask, size_hw) * _CHANNELS, prepend=0, append=total)
    run, nth = enumerate_repeats(-(-lengths // _LONGEST_BLOCK))
    block_lengths = np.minimum(lengths[run] - nth * _LONGEST_BLOCK, _LONGEST_BLOCK)
    blocks = 0b111 << 24 | (block_lengths - 1) << 8 | run % 2 * 255

    header = total << 5 | 7
    for width in _LENGTH_WIDTHS:
        header = header << 4 | width - 1
    bits = np.concatenate([_low_bits(np.array([header]), _HEADER_BITS), _low_bits(blocks, _BLOCK_BITS)])
    return np.packbits(bits).tolist()


def rle_to_mask(rle: Sequence[int], size_hw: tuple[int, int]) -> Mask:
    """Keep the pixels that are more than half as opaque as the most opaque, since strokes have soft edges."""
    stream = _as_bytes(rle)
    total = size_hw[0] * size_hw[1] * _CHANNELS
    header = int.from_bytes(stream[:7]) >> 56 - _HEADER_BITS
    if len(stream) < 7 or header >> 16 != total << 5 | 7:
        raise MaskloopError(f"a brush mask is not the RGBA code of a {size_hw[1]}x{size_hw[0]} image")
    widths = [(header >> shift & 15) + 1 for shift in (12, 8, 4, 0)]
    values, lengths = _read_runs(stream, widths)
    if lengths.sum() < total:
        raise MaskloopError("a brush mask is cut short")
    # Alpha is a pixel's last value, so a run decides the pixels that end within it.
    ends = np.minimum(lengths.cumsum(), total) // _CHANNELS
    starts = np.concatenate([[0], ends[:-1]])
    alphas = np.where(starts < ends, values, 0)
    opaque = alphas * 2 > alphas.max()
    return bounds_to_mask(np.column_stack([starts[opaque], ends[opaque]]), size_hw)


def _low_bits(numbers: NDArray[np.int64], count: int) -> NDArray[np.uint8]:
    return np.unpackbits(numbers.astype(">u8").view(np.uint8)).reshape(-1, 64)[:, -count:].ravel()


def _as_bytes(rle: Sequence[int]) -> bytes:
    if not isinstance(rle, list | bytes) or len(rle) > MAX_RLE_BYTES:
        raise MaskloopError(f"a brush mask must be a list of at most {MAX_RLE_BYTES:,} bytes")
    try:
        return bytes(rle)
    except (TypeError, ValueError):
        raise MaskloopError("a brush mask holds values that are not bytes") from None


def _read_runs(stream: bytes, widths: list[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the value and length of every run. A literal value is a run of one."""
    # The 32 bits that begin at each byte: enough for any field, wherever in that byte it starts.
    words: NDArray[np.uint32] = np.ndarray(len(stream), ">u4", stream + bytes(3), strides=(1,))
    words = words.astype(np.uint32)
    blocks = np.frombuffer(_find_blocks(stream, widths), np.int64)
    heads = _fields(words, blocks, 3)
    width = np.array(widths)[heads & 3]
    lengths, positions, repeats = _fields(words, blocks + 3, width) + 1, blocks + 3 + width, heads >= 4
    if not repeats.all():
        block, nth = enumerate_repeats(np.where(repeats, 1, lengths))
        lengths, positions = np.where(repeats, lengths, 1)[block], positions[block] + 8 * nth
    return _fields(words, positions, 8), lengths


def _fields(words: NDArray[np.uint32], positions: NDArray, width: int | NDArray) -> NDArray[np.int64]:
    return words[positions >> 3] >> 32 - width - (positions & 7) & (1 << width) - 1


def _find_blocks(stream: bytes, widths: list[int]) -> "array[int]":
    """Return the first bit of every whole block.

    Each block's place depends on the one before, so this walk cannot be vectorised. Its steps can: they are
    worked out beforehand for a repeat at every bit, and are 0 where a literal block would start.
    """
    bits = np.unpackbits(np.frombuffer(stream, np.uint8))
    heads = (bits[:-2] * 4 + bits[1:-1] * 2 + bits[2:]).tobytes()
    steps = heads.translate(bytes([0, 0, 0, 0, *(3 + width + 8 for width in widths)]).ljust(256)) + bytes(32)
    blocks, position = array("q"), _HEADER_BITS
    while position < len(heads):
        while step := steps[position]:
            blocks.append(position)
            position += step
        if position < len(heads):
            width = widths[heads[position]]
            word = int.from_bytes(stream[position >> 3 : (position >> 3) + 4].ljust(4, b"\0"))
            length = (word >> 29 - width - (position & 7) & (1 << width) - 1) + 1
            blocks.append(position)
            position += 3 + width + 8 * length
    return blocks[:-1] if position > len(bits) else blocks
