"""Running a model over a whole image at the scale that probing chose, and saying what that was."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from maskloop_core.dataset import Instance
from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels
from maskloop_core.metrics.matching import score_of
from maskloop_core.progress import Progress, with_duration
from maskloop_core.tiling.large_objects import with_large_objects
from maskloop_core.tiling.merge import merge_tiles
from maskloop_core.tiling.probing import Find, probed_windows, relative_size
from maskloop_core.tiling.scale import Tiling

_LIKE_THE_LABELLED = 0.5, 3  # sizes, as multiples of theirs


@dataclass(frozen=True, slots=True)
class TileScale:
    """How an image was seen."""

    tiles: int
    tile_px: int
    tried: int  # the tiles that the model ran on, probes included
    relative_size: float | None  # of the objects in their tiles, against the labelled ones

    @classmethod
    def of(cls, windows: Sequence[Window], tried: int, relative_size: float | None = None) -> Self:
        return cls(len(windows), max(windows[0].size_hw) if windows else 0, tried, relative_size)

    def remarks(self) -> list[str]:
        said = [f"Seen in tiles of {self.tile_px} px, which --tile-size overrides"] * (self.tiles > 1)
        size, (smallest, largest) = self.relative_size or 1, _LIKE_THE_LABELLED
        if not smallest <= size <= largest:
            how = "smaller" if size < 1 else "larger"
            said.append(f"The objects found are far {how} than the labelled ones, so check them or label one")
        return said


class Cover:
    """One image under one model. `candidates` gives a tile's objects, also those below the threshold."""

    def __init__(
        self,
        tiling: Tiling,
        size_hw: tuple[int, int],
        image: Path | Pixels,
        bands: Bands,
        candidates: Find,
        threshold: float,
    ) -> None:
        self._tiling, self._size_hw = tiling, size_hw
        self._candidates, self._threshold = candidates, threshold
        self._tried: dict[Window, Sequence[Instance]] = {}
        started_s = time.monotonic()
        self.windows = probed_windows(tiling, size_hw, image, bands, self._find, threshold)
        self._tile_s = (time.monotonic() - started_s) / len(self._tried) if self._tried else 0

    def instances(self, min_score: float, progress: Progress) -> tuple[list[Instance], TileScale]:
        windows, whole, found = self.windows, Window.whole(self._size_hw), {}
        tile_px = TileScale.of(windows, 0).tile_px
        phase = with_duration(f"{len(windows)} tiles of {tile_px} px", len(windows) * self._tile_s)
        for done, window in enumerate(windows):
            progress(phase, done, len(windows))
            found[window] = self._find(window, min_score)
        merged = merge_tiles(found)
        if whole in self._tried and whole not in found:
            merged = with_large_objects(merged, self._find(whole, min_score), tile_px, self._threshold)
        return merged, TileScale.of(
            windows, len(self._tried), relative_size(self._tiling, windows, self._find)
        )

    def _find(self, window: Window, min_score: float | None = None) -> list[Instance]:
        if window not in self._tried:
            self._tried[window] = self._candidates(window)
        least = self._threshold if min_score is None else min_score
        return [each for each in self._tried[window] if score_of(each) >= least]
