"""COCO's run-length code, read and written without the full frame that pycocotools would allocate."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rle import bounds_to_mask, enumerate_repeats, mask_to_bounds


def mask_to_coco_rle(mask: Mask, size_hw: tuple[int, int]) -> dict[str, Any]:
    bounds = np.concatenate([[0], mask_to_bounds(mask, size_hw, by_column=True), [size_hw[0] * size_hw[1]]])
    counts = (bounds[1:] - bounds[:-1]).tolist()
    plain = {"size": size_hw, "counts": counts if counts[-1] else counts[:-1]}
    return {"size": list(size_hw), "counts": coco_mask.frPyObjects(plain, *size_hw)["counts"].decode()}


def coco_rle_to_mask(counts: str | list[int], size_hw: tuple[int, int]) -> Mask:
    lengths = _parse_counts(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    pixels = size_hw[0] * size_hw[1]
    if lengths.ndim != 1 or ((lengths < 0) | (lengths > pixels)).any() or lengths.sum() != pixels:
        raise MaskloopError(f"an RLE mask does not add up to {size_hw[1]}x{size_hw[0]} pixels")
    return bounds_to_mask(np.cumsum(lengths)[: len(lengths) // 2 * 2], size_hw, by_column=True)


def _parse_counts(text: str) -> NDArray[np.int64]:
    """Each count is signed, five bits a character, lowest first; a sixth bit says that more follow.

    From the fourth on, a count is stored as its difference from the last but one.
    """
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    last = np.flatnonzero(codes & 32 == 0)
    sizes = np.diff(last, prepend=-1)
    if not last.size or last[-1] != len(codes) - 1 or sizes.max() > 7 or (codes >> 6).any():
        raise MaskloopError("an RLE mask is damaged")
    _, nth = enumerate_repeats(sizes)
    counts = np.add.reduceat((codes & 31) << 5 * nth, last - sizes + 1) - ((codes[last] >> 4) << 5 * sizes)
    counts[1::2], counts[2::2] = np.cumsum(counts[1::2]), np.cumsum(counts[2::2])
    return counts
