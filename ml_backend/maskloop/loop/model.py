"""What every trained model offers, whether the loop made it or it is a segmenter."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from maskloop.loop.prediction import Prediction
from maskloop_core.dataset import Instance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged
from maskloop_core.geo.bands import Bands
from maskloop_core.images import Pixels, read_size_hw
from maskloop_core.images.tiles import array_size_hw
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling import Tiling
from maskloop_core.tiling.covering import TileScale

UNCERTAIN_WITHIN = 0.15  # of the threshold


class Model(ABC):
    """It never changes and holds no image, so any thread may call it."""

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def threshold(self) -> float:
        """The score from which objects are shown, as chosen in validation."""

    @property
    @abstractmethod
    def tiling(self) -> Tiling: ...

    @property
    @abstractmethod
    def version(self) -> str:
        """A digest of everything that decides its predictions."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What runs it, in a few words."""

    @property
    def threads(self) -> int:
        """How many images it is best given at once."""
        return 1

    @abstractmethod
    def with_tile_size(self, tile_px: int) -> Self:
        """Return a copy that cuts every larger image into tiles of this side, instead of choosing a scale."""

    def predict(
        self,
        image: str | Path | Pixels,
        min_score: float | None = None,
        *,
        bands: Bands = (),
        progress: Progress = silent,
    ) -> Prediction:
        """Find the objects in an image file or an (H, W, 3) RGB array, of any size.

        By default it keeps those that reach its threshold, and reads a raster in the bands it learned from.
        """
        source = image if isinstance(image, np.ndarray) else Path(image)
        path, rgb = (source, None) if isinstance(source, Path) else (Path("array"), source)
        size_hw = read_size_hw(path) if rgb is None else array_size_hw(rgb)
        bands = self.tiling.bands_for(source, bands)
        found, scale = self._find(source, self.threshold if min_score is None else min_score, bands, progress)
        # Where the model found nothing, nobody has checked that there is nothing.
        sample = Sample(path.name, path, size_hw, tuple(found), partial=not found, bands=bands)
        return Prediction(sample, self.classes, rgb, scale)

    def uncertainty(self, scores: Iterable[float]) -> float:
        """Count, softly, the scores so near the threshold that their objects could be right or wrong."""
        return sum(max(0, 1 - abs(score - self.threshold) / UNCERTAIN_WITHIN) for score in scores)

    def save(self, folder: str | Path) -> None:
        """Write a folder for `maskloop.load`. It holds no images. Only a saved model is ever replaced."""
        folder = Path(folder).resolve()
        if folder.exists() and (others := {each.name for each in folder.iterdir()} - set(self._file_names())):
            raise MaskloopError(
                f"{folder} holds {min(others)}, which is no part of a model; name a new folder."
            )
        with staged(folder) as aside:
            aside.mkdir()
            self._write(aside)
            shutil.rmtree(folder, ignore_errors=True)

    @abstractmethod
    def _find(
        self, image: Path | Pixels, min_score: float, bands: Bands, progress: Progress
    ) -> tuple[Sequence[Instance], TileScale | None]: ...

    @abstractmethod
    def _file_names(self) -> Sequence[str]:
        """Name all that `_write` may put into a folder."""

    @abstractmethod
    def _write(self, folder: Path) -> None: ...
