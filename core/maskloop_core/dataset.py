"""The records that every part of maskloop exchanges: instances, the images they lie on, and sets of those."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Mask

Attributes = tuple[tuple[str, str | float | bool], ...]  # names and values, such as ("stage", "seedling")


class Provenance(StrEnum):
    DRAWN = "drawn"  # drawn, prompted or edited by a person
    APPROVED = "approved"  # a pre-label that a person submitted untouched
    MODEL = "model"  # nobody has reviewed it


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


@dataclass(frozen=True, slots=True)
class Instance:
    """One object, whatever its pieces and holes."""

    label: str
    mask: Mask
    provenance: Provenance = Provenance.DRAWN
    score: float | None = None
    box_only: bool = False  # the source gave a box without an outline; `mask` is that box, filled
    attributes: Attributes = ()

    @property
    def point_only(self) -> bool:
        """The source gave only a point, which is kept as a box of one pixel."""
        return self.box_only and self.mask.area == 1


def is_reviewed(instances: Iterable[Instance]) -> bool:
    """A person has drawn or approved each of them."""
    return all(instance.provenance is not Provenance.MODEL for instance in instances)


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and its objects. In a labelled dataset, no instances means a background example."""

    name: str  # unique within its dataset
    path: Path
    size_hw: tuple[int, int]  # upright
    instances: tuple[Instance, ...] = ()
    partial: bool = False  # some objects are unlabelled, so the image says nothing about background
    split: Split | None = None
    group: str | None = None  # samples of one group stay in one split
    bands: Bands = ()  # those that the user chose, if the image is a raster
    labelled_area: Mask | None = None  # of a partial image: the part in which every object is labelled

    @property
    def reviewed(self) -> bool:
        return is_reviewed(self.instances)

    @property
    def can_judge(self) -> bool:
        """Only an image that a person has labelled completely can tell how good a model is."""
        return self.reviewed and not self.partial


@dataclass(frozen=True, slots=True)
class Dataset:
    classes: tuple[str, ...]  # a class's id is its position
    samples: tuple[Sample, ...]

    @property
    def bands(self) -> Bands:
        return max((sample.bands for sample in self.samples), default=())
