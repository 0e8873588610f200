"""How a one-off command finds Label Studio, starting the workspace's own for a moment if need be."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import SecretStr

from maskloop.launch.own_studio import is_running, start_own_studio
from maskloop.service.context import Resources
from maskloop.settings import Settings, load_settings
from maskloop.studio.connect import connect, split_credentials
from maskloop.workspace import Connection, ProjectKey, Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import parse_config
from maskloop_core.progress import Progress, silent


def connected(settings: Settings, connection: Connection | None) -> Settings:
    """Point the settings at a remembered Label Studio. A token stays with the URL that it came with."""
    if connection is None or (
        settings.label_studio_url == connection.label_studio_url
        and settings.label_studio_api_key
        and not connection.own_studio
    ):
        return settings
    update = {
        "label_studio_url": connection.label_studio_url,
        "label_studio_api_key": SecretStr(connection.api_key),
    }
    return settings.model_copy(update=update)


def service_settings(workspace: Path | None) -> Settings:
    """Return the settings of `serve`, `worker` and `connect`, where the environment comes first."""
    settings = load_settings(workspace=workspace)
    return (
        settings
        if settings.label_studio_url
        else connected(settings, Workspace(settings.workspace).connection())
    )


@contextmanager
def open_project(
    workspace_path: Path | None, project_id: int | None, progress: Progress = silent
) -> Iterator[tuple[Resources, ProjectKey]]:
    """Reach a project, by default the one that `up` or `connect` last set up in the workspace."""
    settings = load_settings(workspace=workspace_path)
    workspace = Workspace(settings.workspace)
    connection = workspace.connection()
    with ExitStack() as stack:
        if connection and connection.own_studio and not is_running(workspace):
            progress("Starting the workspace's Label Studio", 0, 0)
            own = stack.enter_context(start_own_studio(workspace))
            own.wait_until_ready()
            connection.label_studio_url = own.account.studio_url
            workspace.remember(connection)
        resources = Resources(connected(settings, connection))
        yield resources, ProjectKey.of(resources.studio.project(chosen_project_id(resources, project_id)))


def chosen_project_id(resources: Resources, given: int | None) -> int:
    """Return the given id, or else the workspace's project, or else Label Studio's only one."""
    connection = resources.workspace.connection()
    if given is not None:
        return given
    if connection and connection.label_studio_url == resources.settings.label_studio_url:
        return connection.project_id
    projects = resources.studio.request(
        "GET", "/api/projects/", params={"include": "id,title", "page_size": 10}
    )
    if projects["count"] == 1:
        return projects["results"][0]["id"]
    choices = ", ".join(f"{each['id']} ({each['title']})" for each in projects["results"])
    raise MaskloopError(f"Pass --project. Label Studio has: {choices or 'no project yet'}.")


def connect_existing(
    settings: Settings,
    project_id: int | None,
    backend_url: str,
    order: str | None = None,
    status_url: str | None = None,
) -> list[str]:
    """Connect a project of the configured Label Studio, remember it, and return what was changed."""
    resources = Resources(settings)
    studio, project_id = resources.studio, chosen_project_id(resources, project_id)
    parse_config(studio.project(project_id)["label_config"]).require_output()
    url, credentials = split_credentials(backend_url)
    changes = connect(
        studio,
        project_id,
        url,
        credentials or settings.credentials,
        status_url=status_url or url,
        order=order,
    )
    earlier = resources.workspace.connection()
    assert settings.label_studio_api_key
    connection = Connection(
        label_studio_url=studio.url,
        api_key=settings.label_studio_api_key.get_secret_value(),
        project_id=project_id,
        backend_url=url,
        own_studio=bool(earlier and earlier.own_studio and earlier.label_studio_url == studio.url),
    )
    resources.workspace.remember(connection)
    return changes
