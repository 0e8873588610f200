"""Finding frames so alike that one in training would give away the other in a test."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from maskloop_core.dataset import Sample
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.images.reading import file_version, read_rgb

Thumbnail = NDArray[np.uint8]

_SIDE_PX = 64
_DUPLICATE_REACH = 0.1  # of the frame: how far two duplicates may be shifted
_COARSE_SIDE_PX = 12
_CANDIDATES = 4  # for each image
_ROWS_AT_ONCE = 256
_REMEMBERED = 20_000  # thumbnails of 4 kB
_READERS = 2  # each may hold a whole decoded frame


# Each round of the loop splits the same images again.
@cached(LRUCache(_REMEMBERED), key=lambda path, bands=(): (file_version(path), bands), lock=threading.Lock())
def read_thumbnail(path: Path, bands: Bands = ()) -> Thumbnail:
    return thumbnail_of(cv2.cvtColor(read_rgb(path, bands=bands, at_least_px=_SIDE_PX), cv2.COLOR_RGB2GRAY))


def thumbnail_of(grey: NDArray) -> Thumbnail:
    return _shrunk(grey, _SIDE_PX)


def read_thumbnails(samples: Sequence[Sample]) -> Iterator[Thumbnail | UnreadableImageError]:
    def attempt(sample: Sample) -> Thumbnail | UnreadableImageError:
        try:
            return read_thumbnail(sample.path, sample.bands)
        except UnreadableImageError as error:
            return error

    with ThreadPoolExecutor(_READERS) as readers:
        yield from readers.map(attempt, samples)


def likely_pairs(thumbnails: Sequence[Thumbnail]) -> Iterator[tuple[int, int, float]]:
    """Compare each image with the one before it and the earlier ones nearest in coarse detail.

    Yields two indices and their correlation at the best shift. Video frames should come in order.
    """
    coarse = np.array([_detail(_shrunk(thumbnail, _COARSE_SIDE_PX), 1.5).ravel() for thumbnail in thumbnails])
    for start in range(0, len(thumbnails), _ROWS_AT_ONCE):
        stop = start + _ROWS_AT_ONCE
        for index, nearness in enumerate(coarse[start:stop] @ coarse[:stop].T, start):
            count = min(index, _CANDIDATES)
            nearest = np.argpartition(nearness[:index], -count)[-count:].tolist() if count else []
            others = sorted({*nearest, index - 1} - {-1})
            alike = best_correlations(thumbnails[index], [thumbnails[other] for other in others])
            yield from ((other, index, value) for other, value in zip(others, alike, strict=True))


def best_correlations(
    thumbnail: Thumbnail, others: list[Thumbnail], reach: float = _DUPLICATE_REACH
) -> Iterator[float]:
    """Slide the thumbnail's centre over each of the others. At this size cv2.matchTemplate is 5x slower."""
    reach_px = round(reach * _SIDE_PX)
    side, shifts = _SIDE_PX - 2 * reach_px, slice(2 * reach_px + 1)
    centre = np.zeros((_SIDE_PX, _SIDE_PX), np.float32)
    centre[:side, :side] = _detail(thumbnail, 4)[reach_px:-reach_px, reach_px:-reach_px]
    spectrum, energy = cv2.dft(centre), float(np.square(centre).sum())
    for other in others:
        detail = _detail(other, 4)
        products = cv2.idft(cv2.mulSpectrums(cv2.dft(detail), spectrum, 0, conjB=True), flags=cv2.DFT_SCALE)
        energies = cv2.boxFilter(detail * detail, -1, (side, side), anchor=(0, 0), normalize=False)
        yield float((products[shifts, shifts] / np.sqrt(energies[shifts, shifts] * energy + 1e-6)).max())


def _shrunk(grey: NDArray, side_px: int) -> Thumbnail:
    return np.asarray(cv2.resize(grey, (side_px, side_px), interpolation=cv2.INTER_AREA), np.uint8)


def _detail(grey: Thumbnail, shading_px: float) -> NDArray[np.float32]:
    """Take out noise, and the broad shading that a belt, backdrop or vignette gives to unrelated frames."""
    values = grey.astype(np.float32)
    detail = cv2.GaussianBlur(values, (0, 0), shading_px / 4) - cv2.GaussianBlur(values, (0, 0), shading_px)
    return np.asarray(detail / max(float(np.linalg.norm(detail)), 1.0), np.float32)
