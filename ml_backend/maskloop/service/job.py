"""What a job is, and the states that it goes through."""

import hashlib
from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from maskloop.workspace import ProjectKey


class JobKind(StrEnum):
    SYNC = "sync"  # compare Label Studio with the workspace, and queue what follows
    PREPARE = "prepare"  # encode and pre-label a task that is open or comes next
    AHEAD = "ahead"  # the same for one that comes after those
    QUICK_ROUND = "quick-round"
    RETRIEVE = "retrieve"  # pre-label tasks for which somebody pressed Retrieve Predictions
    WARM_UP = "warm-up"  # load what a round needs while the first image is being labelled
    RANK = "rank"  # choose the next tasks of the informative order
    TILES = "tiles"  # encode the tiles of a large image that comes next
    REFRESH = "refresh"  # pre-label tasks again that hold an earlier model's prediction
    THOROUGH_ROUND = "thorough-round"  # with decoder tuning
    EXPORT = "export"  # a download for the project page
    SEGMENTER = "segmenter"  # the download that takes a training
    LABEL_ALL = "label-all"  # counts, maps and pictures of the whole project
    SURVEY = "survey"  # draw images at random for people to check
    COMMAND = "command"  # a command line handed in by `maskloop submit`


class JobState(StrEnum):
    """A job that succeeds, or gives way to another, leaves no trace."""

    QUEUED = "queued"
    RUNNING = "running"
    FAILED = "failed"


TITLES = {
    JobKind.SYNC: "Syncing with Label Studio",
    JobKind.PREPARE: "Preparing the next images",
    JobKind.AHEAD: "Preparing later images",
    JobKind.QUICK_ROUND: "Training",
    JobKind.RETRIEVE: "Pre-labelling",
    JobKind.WARM_UP: "Loading the detector",
    JobKind.RANK: "Choosing the next images",
    JobKind.TILES: "Encoding tiles",
    JobKind.REFRESH: "Renewing pre-labels",
    JobKind.THOROUGH_ROUND: "Training thoroughly",
    JobKind.EXPORT: "Making a download",
    JobKind.SEGMENTER: "Training a small model",
    JobKind.LABEL_ALL: "Labelling everything",
    JobKind.SURVEY: "Drawing images to check",
    JobKind.COMMAND: "Running a submitted command",
}


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: JobKind
    project: ProjectKey | None = None  # a command belongs to none
    task_ids: tuple[int, ...] = ()
    version: str = ""  # of what it works from, so that after a round or a Submit it is another job
    rank: int | None = None  # the task's place in the informative order
    arguments: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Equal jobs have one name, and a queue holds a name once: a burst of webhooks makes one sync."""
        return f"{self.kind}-{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:20]}"
