"""How a one-off command finds Label Studio, starting the workspace's own for a moment if need be."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import httpx

from maskloop.launch.own_studio import is_running, start_own_studio
from maskloop.settings import Settings, connected
from maskloop.studio.access import StudioAccess
from maskloop.studio.connect import connect, repair_config, split_credentials
from maskloop.studio.project import StudioProject
from maskloop.studio.smart_tools import smart_tools
from maskloop.workspace import Connection, Workspace
from maskloop_core.progress import Progress, silent

_DEFAULT_BACKEND_URL = "http://127.0.0.1:9090"


@contextmanager
def open_project(
    settings: Settings, project_id: int | None, progress: Progress = silent
) -> Iterator[StudioProject]:
    """Reach a project, by default the only one that `up` or `connect` has set up in the workspace."""
    workspace = Workspace(settings.workspace)
    connection = workspace.connection()
    with ExitStack() as stack:
        if connection and connection.own_studio:
            turn = stack.enter_context(workspace.command_lock())
            if is_running(workspace):
                turn.release()
            else:
                progress("Starting the workspace's Label Studio", 0, 0)
                own = stack.enter_context(start_own_studio(workspace))
                own.wait_until_ready()
                connection.label_studio_url = own.account.studio_url
                workspace.remember(connection)
        yield StudioAccess(connected(settings, connection)).chosen_project(project_id)


def connect_existing(
    settings: Settings,
    project_id: int | None,
    backend_url: str | None,
    order: str | None = None,
    status_url: str | None = None,
    may_repair: Callable[[], bool] = lambda: False,
) -> tuple[str, list[str]]:
    """Connect a project of the configured Label Studio, remember it, and return its name and the changes."""
    access = StudioAccess(settings)
    project = access.chosen_project(project_id)
    studio, project_id = project.studio, project.key.id
    changes = []
    if not smart_tools(project.settings().label_config).work and may_repair():
        repair_config(studio, project_id)
        changes.append("project label_config: one class list, and smart tools on K and R")
    earlier = access.workspace.connection()
    earlier = earlier if earlier and earlier.label_studio_url == studio.url else None
    known_url, known_credentials = split_credentials(earlier.backend_url if earlier else _DEFAULT_BACKEND_URL)
    url, credentials = split_credentials(backend_url or known_url)
    is_known = url.replace("//localhost:", "//127.0.0.1:") == known_url
    credentials = credentials or settings.credentials or (known_credentials if is_known else None)
    changes += connect(
        studio,
        project_id,
        url,
        credentials,
        status_url=status_url or url,
        order=order,
    )
    assert settings.label_studio_api_key
    connection = Connection(
        label_studio_url=studio.url,
        api_key=settings.label_studio_api_key.get_secret_value(),
        project_id=project_id,
        backend_url=str(httpx.URL(url, username=credentials[0], password=credentials[1]))
        if credentials
        else url,
        own_studio=bool(earlier and earlier.own_studio),
    )
    access.workspace.remember(connection)
    return project.settings().name, changes
