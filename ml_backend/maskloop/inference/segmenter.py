"""A trained segmenter as a model like any other."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import maskloop_models
from maskloop.loop.model import Model
from maskloop_core.dataset import Instance
from maskloop_core.geo.bands import Bands
from maskloop_core.images import Pixels, content_digest
from maskloop_core.progress import Progress
from maskloop_core.tiling import Tiling
from maskloop_core.tiling.covering import TileScale
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import CALIBRATION_FOLDER, CONFIG_FILE, WEIGHTS_FILE

_DEPLOYED = "deploy"


@dataclass(frozen=True, eq=False)
class SegmenterModel(Model):
    folder: Path
    predictor: Predictor
    streams: int = 1

    @classmethod
    def load(cls, folder: Path, runtime: str = "auto", streams: int = 1) -> SegmenterModel:
        return cls(folder.absolute(), maskloop_models.load(folder, runtime, streams=streams), streams)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.predictor.config.classes

    @property
    def threshold(self) -> float:
        return self.predictor.config.min_score

    @property
    def tiling(self) -> Tiling:
        return self.predictor.config.tiling

    @property
    def description(self) -> str:
        return self.predictor.runtime.description

    @property
    def threads(self) -> int:
        """One more than the streams, to read and decode while they run the network."""
        return self.streams + 1 if self.streams > 1 else 1

    @cached_property
    def version(self) -> str:
        return _short_digest(f"{run_digest(self.folder)} {self.description} {self.tiling}")

    def with_tile_size(self, tile_px: int) -> SegmenterModel:
        config = replace(self.predictor.config, tiling=self.tiling.fixed(tile_px))
        return replace(self, predictor=replace(self.predictor, config=config))

    def _find(
        self, image: Path | Pixels, min_score: float, bands: Bands, progress: Progress
    ) -> tuple[Sequence[Instance], TileScale]:
        return self.predictor.predict_with_scale(image, min_score, bands)

    def _file_names(self) -> Sequence[str]:
        return CONFIG_FILE, WEIGHTS_FILE, _DEPLOYED, CALIBRATION_FOLDER

    def _write(self, folder: Path) -> None:
        for source in filter(Path.exists, (self.folder / name for name in self._file_names())):
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / source.name)


def run_digest(folder: Path) -> str:
    """A run that was copied to a device may have its deployed files alone."""
    weights = (
        [folder / WEIGHTS_FILE] if (folder / WEIGHTS_FILE).exists() else sorted(folder.glob(f"{_DEPLOYED}/*"))
    )
    files = filter(Path.is_file, [folder / CONFIG_FILE, *weights])
    return _short_digest(" ".join(map(content_digest, files)))


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
