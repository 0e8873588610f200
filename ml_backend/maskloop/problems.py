"""What is wrong just now. Whoever can tell reports on a topic, and reports again when it is solved."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from maskloop.records import Record

_MESSAGES_PER_TOPIC = 20
_LISTED = 50
_FULL_DISK_BYTES = 50_000_000  # less than a round and the embeddings of a few images need


class Problem(BaseModel):
    message: str  # the cause and its remedy
    since: datetime


class _Topic(Record):
    topic: str
    problems: list[Problem]


@dataclass(frozen=True)
class Problems:
    """A file for each topic, so that processes need no lock."""

    folder: Path

    def report(self, topic: str, messages: Iterable[str]) -> None:
        """Replace all that was said on the topic. No messages means that it is solved."""
        shown = list(dict.fromkeys(messages))
        if not shown:
            self.clear(topic)
            return
        if (more := len(shown) - _MESSAGES_PER_TOPIC) > 1:
            shown[_MESSAGES_PER_TOPIC:] = [f"{more:,} more problems are like these."]
        earlier = _Topic.load_if_sound(self._path(topic))
        since = {problem.message: problem.since for problem in earlier.problems} if earlier else {}
        if list(since) != shown:
            problems = [Problem(message=each, since=since.get(each, datetime.now(UTC))) for each in shown]
            with suppress(OSError):  # the problem may be a full disk, which `disk_problems` finds anyway
                _Topic(topic=topic, problems=problems).save(self._path(topic))

    def clear(self, topic: str) -> None:
        with suppress(OSError):
            self._path(topic).unlink()

    def by_topic(self) -> dict[str, list[Problem]]:
        topics = map(_Topic.load_if_sound, sorted(self.folder.glob("[!.]*.json")))
        return {each.topic: each.problems for each in topics if each}

    def current(self) -> list[Problem]:
        """Return the problems, newest first."""
        problems = (problem for problems in self.by_topic().values() for problem in problems)
        return sorted(problems, key=lambda problem: problem.since, reverse=True)

    def _path(self, topic: str) -> Path:
        return self.folder / f"{hashlib.sha256(topic.encode()).hexdigest()[:16]}.json"


def listed(problems: Iterable[Problem]) -> list[Problem]:
    """Return each message once, newest first, and count those that are too many to show."""
    by_message = {each.message: each for each in sorted(problems, key=lambda each: each.since, reverse=True)}
    shown = list(by_message.values())
    if (more := len(shown) - _LISTED) > 1:
        shown[_LISTED:] = [Problem(message=f"There are {more:,} more problems.", since=shown[_LISTED].since)]
    return shown


def disk_problems(folder: Path) -> list[Problem]:
    """Look at the disk itself, since a full one has no room for a note that says so."""
    if not folder.exists() or (free := shutil.disk_usage(folder).free) >= _FULL_DISK_BYTES:
        return []
    message = (
        f"The disk that holds {folder.absolute()} is full ({free // 10**6} MB free), so labels and rounds "
        "may not be saved; free some space. The workspace's cache folder is safe to delete."
    )
    return [Problem(message=message, since=datetime.now(UTC))]
