"""From the settings to a Label Studio, its images and its projects."""

from maskloop.settings import Settings
from maskloop.studio.api import Studio
from maskloop.studio.catalog import ServedImages
from maskloop.studio.images import ImageFetcher
from maskloop.studio.project import StudioProject
from maskloop.studio.project_settings import ProjectSettings, find_settings, first_projects, read_settings
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.errors import MaskloopError


class StudioAccess:
    """Opens no connection until it is used. Images at public URLs need no Label Studio at all."""

    def __init__(self, settings: Settings) -> None:
        self.workspace = Workspace(settings.workspace)
        url, api_key = settings.label_studio_url, settings.label_studio_api_key
        connection = self.workspace.connection()
        self._connection = connection if connection and connection.label_studio_url == url else None
        is_own = self._connection is not None and self._connection.own_studio
        self.images = ImageFetcher(
            Studio(url, api_key.get_secret_value()) if url and api_key else None,
            self.workspace.downloads,
            frozenset(settings.allowed_image_hosts.lower().replace(",", " ").split()),
            ServedImages(self.workspace.served_images) if is_own else None,
            self.workspace.state / "labelled-images",
        )
        self._projects: dict[ProjectKey, StudioProject] = {}

    @property
    def studio(self) -> Studio:
        return self.images.require_studio()

    def project(self, key: ProjectKey) -> StudioProject:
        return self._projects.setdefault(key, StudioProject(key, self.images))

    def chosen_project(self, given_id: int | None) -> StudioProject:
        """Return the project with that id, or else the only one of the workspace or of Label Studio."""
        project_id = self._default_project_id() if given_id is None else given_id
        return self.project(read_settings(self.studio, project_id).key)

    def connected_projects(self) -> list[ProjectSettings]:
        """Return the projects of this Label Studio that the workspace serves."""
        keys = {folder.key for folder in self.workspace.projects()}
        latest = {self._connection.project_id} if self._connection else set()
        found = (find_settings(self.studio, id) for id in sorted(latest | {key.id for key in keys}))
        return [each for each in found if each and (each.key in keys or each.key.id in latest)]

    def _default_project_id(self) -> int:
        titles = {each.key.id: each.title for each in self.connected_projects()} or first_projects(
            self.studio
        )
        if len(titles) == 1:
            return next(iter(titles))
        choices = ", ".join(f"{id} ({title})" for id, title in titles.items())
        raise MaskloopError(
            f"Pass --project, as one of: {choices}." if titles else "Label Studio has no project yet."
        )
