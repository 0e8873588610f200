"""What each round achieved, and which one serves. A round is a numbered folder that appears whole."""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from itertools import islice
from pathlib import Path

from maskloop.records import Record
from maskloop_core.errors import MaskloopError

RECORD_FILE, WEIGHTS_FILE = "round.json", "weights.safetensors"


class Effort(StrEnum):
    QUICK = "quick"  # seconds, while somebody waits for pre-labels
    THOROUGH = "thorough"


class Round(Record):
    number: int
    promoted: bool
    reason: str
    score: float | None  # F1 on the held-out images, if there were any
    threshold: float
    images: int
    held_out: int
    classes: tuple[str, ...]  # those that it was shown
    close_ups: bool = False  # the labelled objects fill much of the frame
    detector: str
    encoder: str
    effort: Effort
    cpu_s: float
    finished: datetime
    weights_bytes: int = 0
    weights_sha256: str = ""


def read_history(folder: Path, newest: int = 50) -> list[Round]:
    """Return the newest rounds, oldest first."""
    return list(islice(_newest_first(folder), newest))[::-1]


def serving_round(folder: Path) -> Round | None:
    return next(servable_rounds(folder), None)


def servable_rounds(folder: Path) -> Iterator[Round]:
    """Yield the promoted rounds that still have their weights, newest first."""
    for record in _newest_first(folder):
        try:
            if (round_folder(folder, record.number) / WEIGHTS_FILE).stat().st_size == record.weights_bytes:
                yield record
        except FileNotFoundError:
            continue


def round_folder(folder: Path, number: int) -> Path:
    return folder / f"round-{number:05d}"


def round_numbers(folder: Path) -> list[int]:
    """List every round's number, readable or not, newest first."""
    suffixes = (path.name.removeprefix("round-") for path in folder.glob("round-*"))
    return sorted((int(suffix) for suffix in suffixes if suffix.isdecimal()), reverse=True)


def _newest_first(folder: Path) -> Iterator[Round]:
    for number in round_numbers(folder):
        try:
            if record := Round.load(round_folder(folder, number) / RECORD_FILE):
                yield record
        except MaskloopError:
            continue  # a damaged round counts as one that never finished
