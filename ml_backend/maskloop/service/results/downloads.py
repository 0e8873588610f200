"""The archives that the project page hands out. Each remembers what it was made from."""

from pathlib import Path
from typing import Literal, get_args

from maskloop.records import Record
from maskloop.service.job import Job, JobKind
from maskloop.service.results.findings import Choices, results_stamp
from maskloop.workspace import ProjectFolder, ProjectKey

DownloadKind = Literal["yolo", "coco", "voc", "results", "model", "segmenter"]
DOWNLOAD_KINDS: tuple[DownloadKind, ...] = get_args(DownloadKind)


class Download(Record):
    started_s: float  # Unix time; it holds every label submitted before then
    stamp: str
    summary: tuple[str, ...] = ()  # what the page says of it

    @classmethod
    def path(cls, project: ProjectFolder, kind: str) -> Path:
        return project.archive(kind).with_suffix(".json")


def download_job(project: ProjectKey, kind: DownloadKind) -> Job:
    job_kind = JobKind.SEGMENTER if kind == "segmenter" else JobKind.EXPORT
    return Job(kind=job_kind, project=project, arguments=(kind,))


def download_stamp(project: ProjectFolder, kind: str, labels_stamp: str, model_version: str) -> str:
    if kind == "results":
        return results_stamp(labels_stamp, model_version, Choices.of(project))
    return model_version if kind == "model" else labels_stamp
