"""What the project page knows of a project's results, and what the user chose for them."""

import hashlib
from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from maskloop.records import Record
from maskloop.workspace import ProjectFolder

PAGE_FOLDER = ".page"  # among the results: what only the page needs


def results_folder(project: ProjectFolder) -> Path:
    return project.path / "results"


def plots_file(project: ProjectFolder, name: str) -> Path:
    return project.path / "plots" / name


class Choices(Record):
    """`predict`'s options, as they were typed."""

    min_score: float | None = Field(default=None, ge=0.01, le=1)
    min_area: str = Field(default="", max_length=100)
    reference: str = Field(default="", max_length=300)
    plots: str = ""  # a folder named after the file's content, and the file's own name

    @property
    def plots_name(self) -> str:
        return self.plots.rpartition("/")[2]

    @classmethod
    def path(cls, project: ProjectFolder) -> Path:
        return project.path / "choices.json"

    @classmethod
    def of(cls, project: ProjectFolder) -> Self:
        return cls.load(cls.path(project)) or cls()


def results_stamp(labels_stamp: str, model_version: str, choices: Choices) -> str:
    """Digest all that results are made from, so that they are known to be out of date when it changes."""
    return hashlib.sha256(f"{labels_stamp} {model_version} {choices!r}".encode()).hexdigest()[:16]


class ClassTotal(BaseModel):
    label: str
    count: int
    reviewed: int
    area: float


class Thumbnail(BaseModel):
    file: str  # like `picture`, relative to the results' folder
    caption: str
    task: int | None = None  # a click opens this task, or else the picture
    picture: str = ""


class Findings(Record):
    stamp: str
    made_at: datetime
    images: int
    lacks_images: bool  # some could not be read
    has_photographs: bool  # several, which may overlap
    area_unit: str
    is_approximate: bool
    totals: list[ClassTotal]
    files: list[str]
    pictures: list[Thumbnail]
    doubtful_objects: list[Thumbnail]
    doubtful_labels: list[Thumbnail]
    notes: list[str]

    @classmethod
    def path(cls, results: Path) -> Path:
        return results / PAGE_FOLDER / "findings.json"
