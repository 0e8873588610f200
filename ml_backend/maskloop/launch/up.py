"""`maskloop up`: Label Studio, the backend and a worker, with a project made and connected."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from pydantic import SecretStr

from maskloop.launch.own_project import saved_project
from maskloop.launch.own_studio import Account, start_own_studio
from maskloop.launch.project import UpOptions, checked, set_up_project
from maskloop.processes import Service
from maskloop.service.prelabelling import check_models
from maskloop.settings import Settings, connected
from maskloop.studio.access import StudioAccess
from maskloop.studio.connect import connect, split_credentials
from maskloop.workspace import Connection, Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

_BACKEND_USER = "maskloop"


@dataclass(frozen=True)
class Running:
    connection: Connection
    account: Account
    images_added: int


@contextmanager
def start_everything(settings: Settings, options: UpOptions, progress: Progress) -> Iterator[Running]:
    """Run everything for the length of the block. Without a folder, resume, or else make the demo set."""
    workspace = Workspace(settings.workspace)
    earlier = saved_project(workspace)
    options = checked(options, earlier, workspace)
    settings = with_models(settings, *((earlier.detector, earlier.prelabeller) if earlier else ()))

    with ExitStack() as stack:
        progress("Starting Label Studio" + ("" if earlier else " (half a minute, the first time)"), 0, 0)
        own = stack.enter_context(start_own_studio(workspace))
        connection = _connection(own.account, earlier.id if earlier else 0)
        workspace.remember(connection)
        settings = connected(settings, connection)
        access = StudioAccess(settings)
        with workspace.starting_lock():
            backend = stack.enter_context(_backend(settings, own.account))
            own.wait_until_ready()
            connection.project_id, added = set_up_project(access.studio, settings, options, progress)
            workspace.remember(connection)

        progress("Loading SAM2", 0, 0)
        backend.wait_until(
            lambda: backend.ports() and _model_is_ready(connection.backend_url), "the reason is printed above"
        )
        backend.keep_alive()
        others = {each.key.id for each in access.connected_projects()} - {connection.project_id}
        for project_id in (connection.project_id, *others):  # the backend's port may be a new one
            connect(
                access.studio,
                project_id,
                *split_credentials(connection.backend_url),
                status_url=connection.backend_url,
                order=None if project_id in others else options.order,
            )
        yield Running(connection, own.account, added)


def with_models(settings: Settings, detector: str = "default", prelabeller: Path | None = None) -> Settings:
    """Use the models of the last start, unless one is named now. A named detector replaces a pre-labeller."""
    given = settings.model_fields_set
    models = {} if "detector" in given else {"detector": detector, "prelabeller": prelabeller}
    if settings.prelabeller:
        models["prelabeller"] = settings.prelabeller.absolute()
    settings = settings.model_copy(update=models)
    try:
        check_models(settings)
    except MaskloopError as error:
        if given & {"detector", "prelabeller"}:
            raise
        raise MaskloopError(
            f"{error} The project was started with it; pass another --prelabeller, or --detector default."
        ) from None
    if not given & {"detector", "prelabeller"} and (prelabeller or detector != "default"):
        log.info("Pre-labelling with %s, as at the last start.", prelabeller or f"the detector {detector}")
    return settings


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
