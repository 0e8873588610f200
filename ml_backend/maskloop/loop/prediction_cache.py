"""What each model found in each image, kept on disk so that a killed run need not look again."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from maskloop.loop.model import UNCERTAIN_WITHIN, Model
from maskloop.records import Record
from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats.coco_rle import coco_rle_to_mask, mask_to_coco_rle
from maskloop_core.geo.bands import Bands
from maskloop_core.images import content_digest
from maskloop_core.metrics.matching import score_of
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling.covering import TileScale

_LOWEST_SCORE = 0.01


class LabelledImage(NamedTuple):
    sample: Sample
    uncertainty: float  # about how many objects, shown or not, could go either way
    scale: TileScale | None = None


class _StoredInstance(BaseModel):
    label: str
    score: float | None
    counts: str  # COCO's run-length code


class _StoredPrediction(Record):
    size_hw: tuple[int, int]
    instances: list[_StoredInstance]
    uncertainty: float
    scale: TileScale | None = None


class PredictionCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def label(
        self,
        model: Model,
        images: Mapping[str, Path],
        notes: Notes,
        progress: Progress = silent,
        bands: Bands = (),
    ) -> list[LabelledImage]:
        """Label the images under their names, and make a note of those that cannot be read."""
        labelled = []
        for done, (name, path) in enumerate(images.items()):
            progress("Labelling images", done, len(images))
            try:
                labelled.append(self.label_one(model, name, path, bands))
            except UnreadableImageError as error:
                notes.left_out("unreadable image", error)
        return labelled

    def label_one(
        self,
        model: Model,
        name: str,
        path: Path,
        bands: Bands = (),
        *,
        min_score: float | None = None,
        progress: Progress = silent,
    ) -> LabelledImage:
        bands = model.tiling.bands_for(path, bands)
        min_score = model.threshold if min_score is None else min_score
        file = self._folder / model.version / f"{content_digest(path, bands)}-{min_score}.json"
        if (stored := _recall(file)) is None:
            (stored := _predict(model, path, bands, min_score, progress)).save(file)
        instances = tuple(
            Instance(each.label, coco_rle_to_mask(each.counts, stored.size_hw), Provenance.MODEL, each.score)
            for each in stored.instances
        )
        sample = Sample(name, path, stored.size_hw, instances, partial=not instances, bands=bands)
        return LabelledImage(sample, stored.uncertainty, stored.scale)


def _recall(file: Path) -> _StoredPrediction | None:
    try:
        return _StoredPrediction.load(file)
    except MaskloopError:
        return None


def _predict(
    model: Model, path: Path, bands: Bands, min_score: float, progress: Progress
) -> _StoredPrediction:
    lowest = max(min(model.threshold - UNCERTAIN_WITHIN, min_score), _LOWEST_SCORE)
    candidates = model.predict(path, lowest, bands=bands, progress=progress)
    size_hw = candidates.sample.size_hw
    return _StoredPrediction(
        size_hw=size_hw,
        instances=[
            _StoredInstance(
                label=each.label, score=each.score, counts=mask_to_coco_rle(each.mask, size_hw)["counts"]
            )
            for each in candidates
            if score_of(each) >= min_score
        ],
        uncertainty=model.uncertainty(map(score_of, candidates)),
        scale=candidates.scale,
    )
