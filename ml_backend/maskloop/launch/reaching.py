"""How a one-off command finds Label Studio, starting the workspace's own for a moment if need be."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from maskloop.launch.own_studio import is_running, start_own_studio
from maskloop.settings import Settings, connected
from maskloop.studio.access import StudioAccess
from maskloop.studio.connect import connect, repair_config, split_credentials
from maskloop.studio.project import StudioProject
from maskloop.studio.smart_tools import smart_tools
from maskloop.workspace import Connection, Workspace
from maskloop_core.progress import Progress, silent


@contextmanager
def open_project(
    settings: Settings, project_id: int | None, progress: Progress = silent
) -> Iterator[StudioProject]:
    """Reach a project, by default the one that `up` or `connect` last set up in the workspace."""
    workspace = Workspace(settings.workspace)
    connection = workspace.connection()
    with ExitStack() as stack:
        if connection and connection.own_studio and not is_running(workspace):
            progress("Starting the workspace's Label Studio", 0, 0)
            own = stack.enter_context(start_own_studio(workspace))
            own.wait_until_ready()
            connection.label_studio_url = own.account.studio_url
            workspace.remember(connection)
        yield StudioAccess(connected(settings, connection)).chosen_project(project_id)


def connect_existing(
    settings: Settings,
    project_id: int | None,
    backend_url: str,
    order: str | None = None,
    status_url: str | None = None,
    may_repair: Callable[[], bool] = lambda: False,
) -> list[str]:
    """Connect a project of the configured Label Studio, remember it, and return what was changed."""
    access = StudioAccess(settings)
    project = access.chosen_project(project_id)
    studio, project_id = project.studio, project.key.id
    changes = []
    if not smart_tools(project.settings().label_config).work and may_repair():
        repair_config(studio, project_id)
        changes.append("project label_config: one class list, and smart tools on K and R")
    url, credentials = split_credentials(backend_url)
    changes += connect(
        studio,
        project_id,
        url,
        credentials or settings.credentials,
        status_url=status_url or url,
        order=order,
    )
    earlier = access.workspace.connection()
    assert settings.label_studio_api_key
    connection = Connection(
        label_studio_url=studio.url,
        api_key=settings.label_studio_api_key.get_secret_value(),
        project_id=project_id,
        backend_url=url,
        own_studio=bool(earlier and earlier.own_studio and earlier.label_studio_url == studio.url),
    )
    access.workspace.remember(connection)
    return changes
