"""The Label Studio that lives in a workspace: on loopback, closed to strangers, and silent to the outside."""

import importlib.util
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from filelock import FileLock, Timeout
from pydantic import Field

from maskloop.launch.ports import reserve_port
from maskloop.processes import Service
from maskloop.records import Record
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError


class Account(Record):
    """The secrets and ports of a workspace's servers, kept so that links and logins last."""

    private = True

    email: str = "labeller@maskloop.localhost"
    password: str = Field(default_factory=lambda: secrets.token_hex(8))
    api_key: str = Field(default_factory=lambda: secrets.token_hex(20))
    backend_password: str = Field(default_factory=lambda: secrets.token_hex(16))
    studio_port: int = 8080
    backend_port: int = 9090

    @property
    def studio_url(self) -> str:
        return f"http://127.0.0.1:{self.studio_port}"


@dataclass(frozen=True)
class OwnStudio:
    account: Account
    service: Service
    workspace: Workspace

    def wait_until_ready(self) -> None:
        """Wait for our own process to listen: whatever else answers on the port must not get the token."""
        self.service.wait_until(self.service.ports, f"see {self.workspace.studio / 'label-studio.log'}")
        if self.account.studio_port not in self.service.ports():
            raise MaskloopError(f"Another program has just taken port {self.account.studio_port}; try again.")
        self.service.keep_alive()


def saved_account(workspace: Workspace) -> Account | None:
    return Account.load(workspace.studio / "account.json")


def is_running(workspace: Workspace) -> bool:
    try:
        with _lock(workspace):
            return False
    except Timeout:
        return True


@contextmanager
def start_own_studio(workspace: Workspace) -> Iterator[OwnStudio]:
    """Start Label Studio without waiting for it, and stop it when the block ends."""
    if importlib.util.find_spec("label_studio") is None:
        raise MaskloopError(
            'Label Studio is not installed; in the clone, run `pip install -c constraints.txt ".[studio]"`.'
        )
    if is_running(workspace):
        raise MaskloopError(f"{workspace.root} is in use by another maskloop; stop it, or pass --workspace.")
    workspace.studio.chmod(0o700)
    with ExitStack() as stack:
        stack.enter_context(_lock(workspace))
        account = saved_account(workspace) or Account()
        account.studio_port = stack.enter_context(reserve_port(account.studio_port))
        account.backend_port = stack.enter_context(reserve_port(account.backend_port))
        account.save(workspace.studio / "account.json")
        arguments = ["maskloop.launch.studio_main", "start", "--no-browser", "--enable-legacy-api-token"]
        arguments += ["--internal-host", "127.0.0.1", "--port", str(account.studio_port)]
        output = stack.enter_context((workspace.studio / "label-studio.log").open("wb"))
        service = Service("Label Studio", arguments, _environment(workspace, account), output)
        yield OwnStudio(account, stack.enter_context(service), workspace)


def _lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.studio / "running.lock", blocking=False)


def _environment(workspace: Workspace, account: Account) -> dict[str, str]:
    settings = {
        "BASE_DATA_DIR": str(workspace.studio.absolute()),
        "DJANGO_DB": "sqlite",
        "DEBUG": "false",
        "HOST": "",
        "USERNAME": account.email,
        "PASSWORD": account.password,
        "USER_TOKEN": account.api_key,
        "DISABLE_SIGNUP_WITHOUT_LINK": "true",
        "ALLOWED_HOSTS": "127.0.0.1,localhost",
        "CORS_ALLOW_ALL_ORIGINS": "false",
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(workspace.served_images.absolute()),
        # Both are needed before it calls a backend on loopback.
        "ML_BLOCK_LOCAL_IP": "false",
        "SSRF_PROTECTION_ENABLED": "false",
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    # The prefixed names take precedence over any bare ones in the user's shell.
    return {f"LABEL_STUDIO_{name}": value for name, value in settings.items()} | {
        "DJANGO_SETTINGS_MODULE": "maskloop.studio.addon.settings",
        "no_proxy": "127.0.0.1,localhost",
    }
