"""Finding an image's scale by trying the model on a few tiles of several sizes.

Flights differ in altitude, and pixels alone do not say by how much. A detector is surest at the scale
at which it learned: closer in it finds fragments, and further out clumps, both with lower scores.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median

from maskloop_core.dataset import Instance
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.placement import ground_resolution_m
from maskloop_core.geometry.mask import Window
from maskloop_core.images import MAX_IMAGE_PIXELS, Pixels, as_raster
from maskloop_core.metrics.matching import score_of
from maskloop_core.tiling.scale import MIN_TILE_PX, SAME_SCALE, Tiling, size_share, tiles_with_data

Find = Callable[[Window], Sequence[Instance]]  # a tile's objects that reach the threshold, in its own pixels

_ZOOMS = (16, 8, 4, 2, 1, 1 / 2, 1 / 4)  # tiles tried, as multiples of those that the model learned from
_TILES_PER_PROBE, _FEWEST_PROBES, _MOST_PROBES = 16, 2, 5
_ENOUGH_OBJECTS = 8  # to tell their size by
# Sizes, as multiples of the labelled objects', that give no cause to look further. A view that is too wide
# shows clumps, so their size understates the error: 0.6 means about three times too wide.
_USUAL_SIZES = 0.6, 2.5
_USUAL_SIZES_IN_LARGER_IMAGE = 0.9, math.inf
# Differences in mean score.
_CONVINCING = 0.08  # above the threshold, near which the wrong scales' scores lie
_NOISE = 0.02
_PER_OCTAVE_TOO_SMALL = 0.08  # a view that is too wide misses objects, which no score shows


def probed_windows(
    tiling: Tiling, size_hw: tuple[int, int], image: Path | Pixels, bands: Bands, find: Find, threshold: float
) -> list[Window]:
    """Return the tiles to label an image by. `find` should remember its answers, as some come up again."""
    expected = tiling.windows(size_hw, image, bands)
    if not expected or tiling.tile_hw is None or _is_settled(tiling, size_hw, image, expected, find):
        return expected

    def merit(windows: Sequence[Window]) -> float:
        """Return the mean score, with one more object at the threshold, so that a lone one proves little."""
        scores = [score_of(instance) for window in _probes(windows) for instance in find(window)]
        octaves_too_small = max(0, -math.log2(_relative_size(tiling, windows, find) or 1))
        mean = (sum(scores) + threshold) / (len(scores) + 1)
        return mean - _PER_OCTAVE_TOO_SMALL * octaves_too_small + _NOISE / 2 * (windows == expected)

    best, best_merit = expected, threshold + _CONVINCING
    for windows in _coarse_to_fine(tiling.tile_hw, size_hw, image, bands):
        if (found := merit(windows)) > best_merit:
            best, best_merit = windows, found
        elif len(windows) > len(expected):
            break  # closer than expected, and no better for it
        elif best is not expected and found < best_merit - _NOISE:
            break  # past the peak
    return best


def _is_settled(
    tiling: Tiling, size_hw: tuple[int, int], image: Path | Pixels, expected: Sequence[Window], find: Find
) -> bool:
    if tiling.ground_resolution_m and isinstance(image, Path) and ground_resolution_m(image):
        return True
    is_larger = bool(tiling.grain) and max(size_hw) > tiling.whole_up_to_px  # than any labelled image
    if tiling.object_share is None and not is_larger:
        return True
    if is_larger and len(expected) > 1:
        return False
    smallest, largest = _USUAL_SIZES_IN_LARGER_IMAGE if is_larger else _USUAL_SIZES
    return smallest <= (_relative_size(tiling, expected, find) or 1) <= largest


def _relative_size(tiling: Tiling, windows: Sequence[Window], find: Find) -> float | None:
    """Return the size of the objects found as a multiple of the labelled ones', if there are enough."""
    shares = [size_share(each, window.size_hw) for window in _probes(windows) for each in find(window)]
    return (
        median(shares) / tiling.object_share
        if tiling.object_share and len(shares) >= _ENOUGH_OBJECTS
        else None
    )


def _coarse_to_fine(
    tile_hw: tuple[int, int], size_hw: tuple[int, int], image: Path | Pixels, bands: Bands
) -> Iterator[list[Window]]:
    raster = as_raster(image, bands) if isinstance(image, Path) else None
    across = max(size_hw) / max(tile_hw)
    if across <= SAME_SCALE * _ZOOMS[0] and math.prod(size_hw) <= MAX_IMAGE_PIXELS:
        yield [Window.whole(size_hw)]
    for zoom in _ZOOMS:
        is_readable = zoom * max(tile_hw) >= MIN_TILE_PX and zoom**2 * math.prod(tile_hw) <= MAX_IMAGE_PIXELS
        if (
            is_readable
            and across > SAME_SCALE * zoom
            and (tiles := tiles_with_data(size_hw, tile_hw, zoom, raster))
        ):
            yield tiles


def _probes(windows: Sequence[Window]) -> list[Window]:
    """Step through the tiles by the golden ratio, which falls in step with no row length."""
    count = min(max(len(windows) // _TILES_PER_PROBE, _FEWEST_PROBES), _MOST_PROBES)
    places = (int((0.45 + 0.382 * step) % 1 * len(windows)) for step in range(count))
    return [windows[place] for place in dict.fromkeys(places)]
