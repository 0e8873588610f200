"""A published round, ready to pre-label images of any size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from maskloop.loop.history import Round
from maskloop.loop.outlining import outline
from maskloop.loop.scenes import CachedScene, Encoders
from maskloop_core.dataset import Instance
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geometry.mask import Window
from maskloop_core.images import read_size_hw
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling import Tiling, predict_tiled
from maskloop_models.detectors.interface import Detector
from maskloop_models.sam2 import Decoder

DOUBTFUL_WITHIN = 0.15  # of the threshold


@dataclass(frozen=True, slots=True)
class Labeller:
    """One round at work. It holds no image, so any thread may call it."""

    round: Round
    detector: Detector
    tiling: Tiling
    encoders: Encoders
    decoder: Callable[[], Decoder]

    def prepare(self, paths: Iterable[Path], progress: Progress = silent) -> dict[Path, UnreadableImageError]:
        """Encode what `label` will need, and return the images that cannot be read."""
        scenes: list[CachedScene] = []
        failed = {}
        for path in paths:
            try:
                scenes += self.scenes(path).values()
            except UnreadableImageError as error:
                failed[path] = error
        return failed | self.encoders.prepare(scenes, progress)

    def label(self, path: Path, min_score: float | None = None) -> tuple[Instance, ...]:
        """Return the objects that score at least the round's threshold, or else `min_score`."""
        threshold = self.round.threshold if min_score is None else min_score
        scenes, decoder = self.scenes(path), self.decoder()
        return tuple(
            predict_tiled(list(scenes), lambda tile: outline(self.detector, decoder, scenes[tile], threshold))
        )

    def doubt(self, scores: Iterable[float]) -> float:
        """Count, softly, the scores so near the threshold that their objects could be right or wrong."""
        return sum(max(0, 1 - abs(score - self.round.threshold) / DOUBTFUL_WITHIN) for score in scores)

    def scenes(self, path: Path) -> dict[Window, CachedScene]:
        size_hw = read_size_hw(path)
        return {tile: self.encoders.scene(path, size_hw, tile) for tile in self.tiling.windows(size_hw, path)}
