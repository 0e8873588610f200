"""What a backend or a worker holds for as long as it runs, and the part of that which is one project's."""

from dataclasses import dataclass
from functools import cached_property

from maskloop.api.encoders import load_encoders
from maskloop.embeddings import Encoders
from maskloop.loop.registry import Registry
from maskloop.service.queues import JobQueue, open_queue
from maskloop.settings import Settings
from maskloop.studio.access import StudioAccess
from maskloop.studio.project import StudioProject
from maskloop.workspace import ProjectFolder, ProjectKey, Workspace
from maskloop_core.progress import Progress, silent


@dataclass(frozen=True)
class Project:
    """A project in Label Studio, with its folder and its models."""

    studio: StudioProject
    folder: ProjectFolder
    registry: Registry
    settings: Settings

    @property
    def key(self) -> ProjectKey:
        return self.folder.key

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.settings.workspace)

    @property
    def has_close_ups(self) -> bool:
        """Its objects fill much of the frame, so clicks need no tiles."""
        serving = self.registry.serving_round()
        return bool(serving and serving.close_ups)

    def encoders(self, progress: Progress = silent) -> Encoders:
        return load_encoders(self.settings, self.workspace, progress)


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.workspace = Workspace(settings.workspace)
        self._projects: dict[ProjectKey, Project] = {}

    @cached_property
    def access(self) -> StudioAccess:
        return StudioAccess(self.settings)

    @cached_property
    def queue(self) -> JobQueue:
        return open_queue(self.settings)

    def project(self, key: ProjectKey) -> Project:
        if key not in self._projects:
            folder = self.workspace.project(key)
            project = Project(self.access.project(key), folder, Registry(folder.rounds), self.settings)
            self._projects.setdefault(key, project)
        return self._projects[key]
