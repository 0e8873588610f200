"""`maskloop up`: Label Studio, the backend and a worker, with a project made and connected."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from pydantic import SecretStr

from maskloop.demo import DEMO_CLASSES, make_demo
from maskloop.launch.own_studio import Account, start_own_studio
from maskloop.launch.project import add_images, ensure_project, saved_project
from maskloop.processes import Service
from maskloop.service.prelabelling import check_models
from maskloop.settings import Settings, connected
from maskloop.studio.api import Studio
from maskloop.studio.connect import connect, split_credentials
from maskloop.studio.templates import label_config
from maskloop.workspace import Connection, Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.bands import Bands
from maskloop_core.images import find_images
from maskloop_core.label_studio.config import parse_config
from maskloop_core.progress import Progress

_BACKEND_USER = "maskloop"


@dataclass(frozen=True)
class Running:
    connection: Connection
    account: Account
    images_added: int


@contextmanager
def start_everything(
    settings: Settings,
    folder: Path | None,
    config: str | None,
    order: str | None,
    bands: Bands,
    progress: Progress,
) -> Iterator[Running]:
    """Run everything for the length of the block. Without a folder, resume, or else make the demo set."""
    workspace = Workspace(settings.workspace)
    earlier = saved_project(workspace)
    title = f"{folder.resolve().name} (maskloop)" if folder else "Synthetic demo (maskloop)"
    if earlier is None and folder is None:
        folder = workspace.studio / "synthetic-demo"
        config = config or label_config(DEMO_CLASSES)
        make_demo(folder)
    if earlier is None and config is None:
        raise MaskloopError("A new project needs its classes; pass them as in --labels banana,weed.")
    if config is not None:
        parse_config(config).require_output()
    check_models(settings)
    folders = [each for each in earlier.folders if each.is_dir()] if earlier else []
    if folder is not None:
        if not find_images(folder):
            raise MaskloopError(
                f"{folder} holds no images; give a folder of JPEG, PNG, WebP, BMP or TIFF files."
            )
        folders = list(dict.fromkeys([*folders, folder.resolve()]))

    with ExitStack() as stack:
        progress("Starting Label Studio" + ("" if earlier else " (half a minute, the first time)"), 0, 0)
        own = stack.enter_context(start_own_studio(workspace))
        connection = _connection(own.account, earlier.id if earlier else 0)
        workspace.remember(connection)
        backend = stack.enter_context(_backend(connected(settings, connection), own.account))
        own.wait_until_ready()

        studio = Studio(connection.label_studio_url, connection.api_key)
        project = ensure_project(studio, workspace, title, config)
        connection.project_id = project.id
        workspace.remember(connection)
        added = add_images(studio, workspace, project, folders, bands, progress)

        progress("Loading SAM2", 0, 0)
        backend.wait_until(
            lambda: backend.ports() and _model_is_ready(connection.backend_url), "the reason is printed above"
        )
        backend.keep_alive()
        connect(
            studio,
            project.id,
            *split_credentials(connection.backend_url),
            status_url=connection.backend_url,
            order=order,
        )
        yield Running(connection, own.account, added)


def _connection(account: Account, project_id: int) -> Connection:
    return Connection(
        label_studio_url=account.studio_url,
        api_key=account.api_key,
        project_id=project_id,
        backend_url=f"http://{_BACKEND_USER}:{account.backend_password}@127.0.0.1:{account.backend_port}",
        own_studio=True,
    )


def _backend(settings: Settings, account: Account) -> Service:
    credentials = {"basic_auth_user": _BACKEND_USER, "basic_auth_pass": SecretStr(account.backend_password)}
    arguments = ["maskloop", "serve", "--port", str(account.backend_port), "--worker"]
    return Service("The backend", arguments, settings.model_copy(update=credentials).as_environment())


def _model_is_ready(backend_url: str) -> bool:
    try:
        return (
            httpx.get(f"{backend_url}/health", trust_env=False, verify=False).json().get("model_ready", False)
        )
    except httpx.HTTPError:
        return False
