"""What a round found in each image, kept on disk so that a killed run need not look again."""

from pathlib import Path

from pydantic import BaseModel

from maskloop.loop.labeller import DOUBTFUL_WITHIN, Labeller
from maskloop.records import Record
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.coco_rle import coco_rle_to_mask, mask_to_coco_rle
from maskloop_core.images import content_digest, read_size_hw


class _Found(BaseModel):
    label: str
    score: float | None
    counts: str  # COCO's run-length code


class Findings(Record):
    size_hw: tuple[int, int]
    found: list[_Found]
    doubt: float  # about how many objects, shown or not, could go either way

    def instances(self) -> tuple[Instance, ...]:
        return tuple(
            Instance(each.label, coco_rle_to_mask(each.counts, self.size_hw), Provenance.MODEL, each.score)
            for each in self.found
        )


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, number: int, image: Path) -> Findings | None:
        try:
            return Findings.load(self._file(number, image))
        except MaskloopError:
            return None

    def write(self, labeller: Labeller, image: Path) -> Findings:
        threshold, size_hw = labeller.round.threshold, read_size_hw(image)
        candidates = labeller.label(image, threshold - DOUBTFUL_WITHIN)
        findings = Findings(
            size_hw=size_hw,
            found=[
                _Found(
                    label=each.label, score=each.score, counts=mask_to_coco_rle(each.mask, size_hw)["counts"]
                )
                for each in candidates
                if (each.score or 0) >= threshold
            ],
            doubt=labeller.doubt(each.score or 0 for each in candidates),
        )
        findings.save(self._file(labeller.round.number, image))
        return findings

    def _file(self, number: int, image: Path) -> Path:
        return self._folder / f"{number:05d}" / f"{content_digest(image)}.json"
