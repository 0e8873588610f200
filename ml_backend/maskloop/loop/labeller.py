"""Pre-labelling: a detector's boxes prompt SAM2, and the masks that both agree on are kept."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from maskloop.loop.history import Round
from maskloop.loop.scenes import CachedScene, Encoders
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_size_hw
from maskloop_core.mask import Window
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling import Tiling, predict_tiled
from maskloop_models.detectors.interface import Detection, Detector
from maskloop_models.sam2 import Decoder, Prompt, ScoredMask

DOUBTFUL_WITHIN = 0.15  # of the threshold
_DUPLICATE = 0.5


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


def outline(detector: Detector, decoder: Decoder, scene: CachedScene, min_score: float = 0) -> list[Instance]:
    """Return a scene's objects, best first. SAM2's mask can lower a detection's score, but never raise it."""
    features = scene.decoder_features()
    detections = [detection for detection in detector.detect(scene) if detection.score >= min_score]
    masks = decoder.decode(features, scene.size_hw, [Prompt(detection.box_xyxy) for detection in detections])
    instances = [
        Instance(detection.label, scored.mask, Provenance.MODEL, score)
        for detection, scored in zip(detections, masks, strict=True)
        if scored.mask and (score := _rescored(detection, scored)) >= min_score
    ]
    return _without_duplicates(sorted(instances, key=lambda instance: -(instance.score or 0)))


def _rescored(detection: Detection, scored: ScoredMask) -> float:
    return round(detection.score, 4)


def _without_duplicates(best_first: Sequence[Instance]) -> list[Instance]:
    kept: list[Instance] = []
    for instance in best_first:
        if not any(_repeats(instance, better) for better in kept):
            kept.append(instance)
    return kept


def _repeats(a: Instance, b: Instance) -> bool:
    """An object may lie inside one of another class, as a lesion does in a leaf, but not one of its own."""
    areas = a.mask.area, b.mask.area
    return a.mask.overlap(b.mask) > _DUPLICATE * (min(areas) if a.label == b.label else max(areas))
