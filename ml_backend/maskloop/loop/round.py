"""What a round achieved, and what it leaves in its folder."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from maskloop.records import Record

ROUND_FILE = "round.json"
# These three exist only for the last rounds that were promoted.
MODEL_FOLDER = "model"
TRIAL_FILE, TRIAL_WEIGHTS_FILE = "trial.json", "trial.safetensors"


class Effort(StrEnum):
    QUICK = "quick"  # seconds, while somebody waits for pre-labels
    THOROUGH = "thorough"


class Round(Record):
    version: Literal[1, 2] = 2  # type: ignore[assignment]
    number: int
    promoted: bool
    reason: str
    score: float | None  # F1 on the validation images, if there were any
    threshold: float
    images: int
    held_out: int  # validation images
    classes: tuple[str, ...]  # those that it was shown
    close_ups: bool = False  # the labelled objects fill much of the frame
    detector: str
    encoder: str
    effort: Effort
    cpu_s: float
    finished: datetime


class Trial(Record):
    """A promoted round's detector before it learned the validation images too, so they can still judge it."""

    classes: tuple[str, ...]
    seen: frozenset[str]  # the images that it learned from, in this round or an earlier one
