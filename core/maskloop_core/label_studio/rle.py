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
from maskloop_core.mask import Mask
from maskloop_core.runs import bounds_to_mask, enumerate_repeats, mask_to_bounds

MAX_RLE_BYTES = 16_000_000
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
    # The 32 bits that begin at each byte: enough for any field, wherever in that byte it starts.
    words = np.ndarray(len(stream), ">u4", stream + bytes(3), strides=(1,)).astype(np.uint32)
    widths = [(header >> shift & 15) + 1 for shift in (12, 8, 4, 0)]
    value_bits, lengths, repeats = _find_blocks(words, widths, total)

    block, nth = enumerate_repeats(np.where(repeats, 1, lengths))  # a literal value is a run of one
    positions = value_bits[block] + 8 * nth
    values = words[positions >> 3] >> 24 - (positions & 7) & 255
    # Alpha is a pixel's last value, so a run decides the pixels that end within it.
    ends = np.minimum(np.cumsum(np.where(repeats, lengths, 1)[block]), total) // _CHANNELS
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


def _find_blocks(
    words: NDArray[np.uint32], widths: list[int], total: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return each block's first value bit, length and repeat flag. Only this walk cannot be vectorised."""
    word_at, end = words.data, len(words) * 8
    layouts = [(3 + width, 29 - width, (1 << width) - 1) for width in widths]
    found = array("q")
    position, covered = _HEADER_BITS, 0
    while covered < total and position < end:
        word = word_at[position >> 3] << (position & 7)
        head_bits, shift, field = layouts[word >> 29 & 3]
        length, repeat = (word >> shift & field) + 1, word >> 31 & 1
        position += head_bits
        found.append(position << 18 | length << 1 | repeat)
        position += 8 if repeat else 8 * length
        covered += length
    if covered < total or position > end:
        raise MaskloopError("a brush mask is cut short")
    packed = np.frombuffer(found, np.int64)
    return packed >> 18, packed >> 1 & (1 << 17) - 1, packed & 1
