"""Finding frames so alike that one in training would give away the other in a test."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.images import read_rgb

_SIDE_PX = 24
_MIN_CORRELATION = 0.95
_ROWS_AT_ONCE = 512


def fingerprint(path: Path) -> NDArray[np.float32]:
    """Return a unit vector of the image's coarse detail, which survives re-encoding and a small shift.

    Broad shading is taken out, since a belt, a backdrop or a vignette is common to unrelated frames.
    """
    grey = cv2.cvtColor(read_rgb(path, at_least_px=2 * _SIDE_PX), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = (small - cv2.blur(small, (7, 7))).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1.0)


def find_alike(fingerprints: NDArray[np.float32]) -> Iterator[NDArray[np.intp]]:
    """For each of the (N, D) fingerprints that has near-duplicates, yield their indices and its own."""
    for start in range(0, len(fingerprints), _ROWS_AT_ONCE):
        alike = fingerprints[start : start + _ROWS_AT_ONCE] @ fingerprints[start:].T >= _MIN_CORRELATION
        for row in alike[alike.sum(axis=1) > 1]:
            yield np.flatnonzero(row) + start
