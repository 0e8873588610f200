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
from maskloop_core.tiling.grid import OVERLAP
from maskloop_core.tiling.scale import MIN_TILE_PX, SAME_SCALE, Tiling, size_share, tiles_with_data

Find = Callable[[Window], Sequence[Instance]]  # a tile's objects that reach the threshold, in its own pixels

_ZOOMS = (16, 8, 4, 2, 1, 1 / 2, 1 / 4)  # tiles tried, as multiples of those that the model learned from
_TILES_PER_PROBE, _FEWEST_PROBES, _MOST_PROBES = 16, 2, 5
_ENOUGH_OBJECTS = 8  # to tell their size by
# Sizes, as multiples of the labelled objects', that give no cause to look further. A view that is too wide
# shows clumps and misses the smallest, so their size understates the error: 0.75 means twice too wide.
_USUAL_SIZES = 0.9, 2.5
_USUAL_SIZES_IN_LARGER_IMAGE = 1, math.inf
_CROWD = 400  # objects in a tile. Beyond this they have under 10 of the detector's cells each, and some fuse
_CONVINCING = 0.13  # of the way from the threshold, near which the wrong scales' scores lie, to 1
# Differences in mean score.
_NOISE = 0.02
_PER_OCTAVE_TOO_SMALL = 0.08  # a view that is too wide misses objects, which no score shows


def probed_windows(
    tiling: Tiling, size_hw: tuple[int, int], image: Path | Pixels, bands: Bands, find: Find, threshold: float
) -> list[Window]:
    """Return the tiles to label an image by. `find` should remember its answers, as some come up again."""
    expected = tiling.windows(size_hw, image, bands)
    if not expected or tiling.tile_hw is None or _is_settled(tiling, size_hw, image, expected, find):
        return expected

    best, to_beat = None, convincing_score(threshold)
    for windows in _coarse_to_fine(tiling.tile_hw, size_hw, image, bands):
        scores = [score_of(instance) for window in _probes(windows) for instance in find(window)]
        octaves_too_small = max(0, -math.log2(relative_size(tiling, _probes(windows), find) or 1))
        octaves_too_small += _crowding(windows, find)
        mean = (sum(scores) + threshold) / (len(scores) + 1)  # so that a lone object proves little
        merit = mean - _PER_OCTAVE_TOO_SMALL * octaves_too_small
        is_closer = len(windows) > len(expected)
        if merit > to_beat:
            best, to_beat = windows, merit + _NOISE  # a closer view has to earn its cost
            if is_closer and not octaves_too_small:
                break
        elif is_closer or (best and (windows == expected or merit < to_beat - 2 * _NOISE)):
            break  # past the peak
    return best or expected


def convincing_score(threshold: float) -> float:
    return threshold + _CONVINCING * (1 - threshold)


def relative_size(tiling: Tiling, windows: Sequence[Window], find: Find) -> float | None:
    """Return the size of the objects found as a multiple of the labelled ones'.

    A few small objects are cause enough to look closer, but a few large ones say nothing.
    """
    shares = [size_share(each, window.size_hw) for window in windows for each in find(window)]
    if not (tiling.object_share and shares):
        return None
    size = median(shares) / tiling.object_share
    return size if size < 1 or len(shares) >= _ENOUGH_OBJECTS else None


def _is_settled(
    tiling: Tiling, size_hw: tuple[int, int], image: Path | Pixels, expected: Sequence[Window], find: Find
) -> bool:
    if tiling.ground_resolution_m and isinstance(image, Path) and ground_resolution_m(image):
        return True
    is_larger = bool(tiling.grain) and max(size_hw) > tiling.whole_up_to_px  # than any labelled image
    if tiling.object_share is None and not is_larger:
        return True
    if (is_larger and len(expected) > 1) or _crowding(expected, find):
        return False
    smallest, largest = _USUAL_SIZES_IN_LARGER_IMAGE if is_larger else _USUAL_SIZES
    return smallest <= (relative_size(tiling, _probes(expected), find) or 1) <= largest


def _crowding(windows: Sequence[Window], find: Find) -> float:
    """Return by how many doublings the fullest probe exceeds a crowd, or 0."""
    return math.log2(max(_CROWD, *(len(find(window)) for window in _probes(windows))) / _CROWD)


def _coarse_to_fine(
    tile_hw: tuple[int, int], size_hw: tuple[int, int], image: Path | Pixels, bands: Bands
) -> Iterator[list[Window]]:
    raster = as_raster(image, bands) if isinstance(image, Path) else None
    across = max(side / tile for side, tile in zip(size_hw, tile_hw, strict=True))
    zooms = [zoom for zoom in _ZOOMS if across > SAME_SCALE * zoom]
    if across <= SAME_SCALE * _ZOOMS[0] and math.prod(size_hw) <= MAX_IMAGE_PIXELS:
        yield [Window.whole(size_hw)]
        # The closest view that takes only two tiles across stands in for those near it, but the labelled one.
        halves = across / (2 - OVERLAP)
        others = (zoom for zoom in zooms if zoom == 1 or halves > SAME_SCALE * zoom)
        zooms = sorted({halves, *others}, reverse=True)
    for zoom in zooms:
        is_readable = zoom * max(tile_hw) >= MIN_TILE_PX and zoom**2 * math.prod(tile_hw) <= MAX_IMAGE_PIXELS
        if is_readable and (tiles := tiles_with_data(size_hw, tile_hw, zoom, raster)):
            yield tiles


def _probes(windows: Sequence[Window]) -> list[Window]:
    """Step through the tiles by the golden ratio, which falls in step with no row length."""
    count = min(max(len(windows) // _TILES_PER_PROBE, _FEWEST_PROBES), _MOST_PROBES)
    places = (int((0.45 + 0.382 * step) % 1 * len(windows)) for step in range(count))
    return [windows[place] for place in dict.fromkeys(places)]
