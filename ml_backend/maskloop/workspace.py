"""Where things lie in a workspace: `studio/`, `state/` and `cache/`. Only the last is safe to delete."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock

from maskloop.problems import Problems
from maskloop.records import Record
from maskloop_core.errors import MaskloopError


class ProjectKey(NamedTuple):
    """Names a project as Label Studio does. The creation time tells apart two projects that shared an id."""

    id: int
    created_s: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(\d{1,18})\.(\d{1,18})", text)):
            raise MaskloopError(f"Expected a project such as '43.1798865943', not {text[:40]!r}.")
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def of(cls, project: dict[str, Any]) -> Self:
        """Name a project as the API and the webhooks describe it."""
        return cls(int(project["id"]), int(datetime.fromisoformat(project["created_at"]).timestamp()))

    def __str__(self) -> str:
        return f"{self.id}.{self.created_s}"


class Connection(Record):
    """What the latest `up` or `connect` set up, so that other commands need no settings."""

    private = True

    label_studio_url: str
    api_key: str
    project_id: int
    backend_url: str  # with its credentials, if any
    own_studio: bool  # Label Studio is the one in `studio/`


@dataclass(frozen=True)
class ProjectFolder:
    key: ProjectKey
    path: Path

    @property
    def rounds(self) -> Path:
        return self.path / "rounds"

    def archive(self, format: str) -> Path:
        """The download that the project page offers."""
        return self.path / "exports" / f"{format}.zip"

    @property
    def problems(self) -> Problems:
        return Problems(self.path / "problems")

    @property
    def trained(self) -> Path:
        """The record of what the latest rounds saw."""
        return self.path / "trained.json"

    @property
    def requested(self) -> Path:
        """Holds an empty file, named by its id, for each task that still awaits Retrieve Predictions."""
        return self.path / "requested"

    @property
    def round_requested(self) -> Path:
        """Exists from when somebody presses Start Training until a round begins, or has nothing to learn."""
        return self.path / "round-requested"

    @property
    def gone(self) -> Path:
        """Exists while Label Studio has no such project."""
        return self.path / "gone"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def studio(self) -> Path:
        return self.root / "studio"

    @property
    def served_images(self) -> Path:
        """The document root of our own Label Studio: a link to each folder of images."""
        return self.studio / "images"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def embeddings(self) -> Path:
        return self.cache / "embeddings"

    @property
    def predictions(self) -> Path:
        return self.cache / "predictions"

    @property
    def downloads(self) -> Path:
        return self.cache / "images"

    @property
    def problems(self) -> Problems:
        """Those that belong to no project."""
        return Problems(self.state / "problems")

    def starting_lock(self) -> FileLock:
        """Held by `up` until Label Studio answers and knows where the images are. Workers wait for that."""
        return FileLock(self.state / "starting.lock")

    def command_lock(self) -> FileLock:
        """Held by a command that starts Label Studio for itself. It will stop it too, so others must wait."""
        return FileLock(self.state / "command.lock")

    def connection(self) -> Connection | None:
        return Connection.load(self.state / "connection.json")

    def remember(self, connection: Connection) -> None:
        connection.save(self.state / "connection.json")

    def project(self, key: ProjectKey) -> ProjectFolder:
        return ProjectFolder(key, self.state / "projects" / str(key))

    def projects(self) -> list[ProjectFolder]:
        """List the projects that use this backend."""
        keys = sorted(ProjectKey.parse(path.name) for path in self.state.glob("projects/[0-9]*"))
        return [project for project in map(self.project, keys) if not project.gone.exists()]
