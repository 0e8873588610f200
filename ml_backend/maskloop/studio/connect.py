"""Pointing a Label Studio project at this backend. Safe to repeat: only what differs is changed."""

from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urlsplit

from maskloop.studio.addon import SCRIPTS_ROUTE
from maskloop.studio.api import ONCE, Json, Studio, StudioError
from maskloop.studio.instructions import instructions, updated
from maskloop.studio.project_settings import (
    INFORMATIVE_ORDER,
    ProjectSettings,
    change_settings,
    read_settings,
)
from maskloop.studio.smart_tools import repaired

TITLE = "maskloop"  # also begins the version of each prediction of ours
_SAMPLING = {"informative": INFORMATIVE_ORDER, "sequential": "Sequential sampling"}
BLOCKED_LOOPBACK = (
    "Label Studio refuses backends on private addresses; restart it with ML_BLOCK_LOCAL_IP=false "
    "and SSRF_PROTECTION_ENABLED=false."
)


def is_ours(name: str | None) -> bool:
    return (name or "").startswith(TITLE)


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """Return a URL without its user and password, and those two if it has them."""
    parts = urlsplit(url)
    credentials = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/"), credentials


def list_backends(studio: Studio, project_id: int) -> list[Any]:
    with studio.sdk(f"list the models of project {project_id}") as sdk:
        return sdk.ml.list(project=project_id)


def find_backend(studio: Studio, project_id: int, url: str | None = None) -> Any:
    """Return the project's record of this backend, known by its address or its title, or else None."""
    backends = list_backends(studio, project_id)
    return next((each for each in backends if each.url.rstrip("/") == url or is_ours(each.title)), None)


def refuses_address(studio: Studio, url: str) -> bool:
    """Label Studio checks a model's address before anything else, and without a project it stores nothing."""
    try:
        with studio.sdk("check an address") as sdk:
            sdk.ml.create(project=..., url=url, request_options=ONCE)  # the SDK leaves out an ellipsis
    except StudioError as error:
        return error.status == HTTPStatus.FORBIDDEN
    return False


def loads_addon(studio: Studio) -> bool:
    try:
        return studio.request("GET", SCRIPTS_ROUTE) == {"addon": TITLE}
    except StudioError:
        return False


def repair_config(studio: Studio, project_id: int) -> None:
    """Make the smart tools work. Regions that exist stay as they are."""
    with studio.sdk(f"read project {project_id}") as sdk:
        project = sdk.projects.get(project_id)
    has_results = bool(project.total_annotations_number or project.total_predictions_number)
    try:
        change_settings(
            studio, project_id, label_config=repaired(project.label_config, has_results=has_results)
        )
    except StudioError as error:
        if has_results or error.status != HTTPStatus.BAD_REQUEST:
            raise
        # Drafts and skipped tasks are in no counter.
        change_settings(studio, project_id, label_config=repaired(project.label_config, has_results=True))


def backend_fields(project_id: int, url: str, credentials: tuple[str, str] | None) -> Json:
    """Return what Label Studio needs in every write of a backend, since each write tests the connection."""
    fields: Json = {"project": project_id, "url": url, "auth_method": "BASIC_AUTH" if credentials else "NONE"}
    if credentials:
        fields["basic_auth_user"], fields["basic_auth_pass"] = credentials
    return fields


def connect(
    studio: Studio,
    project_id: int,
    backend_url: str,
    credentials: tuple[str, str] | None,
    *,
    status_url: str,
    order: str | None = None,
) -> list[str]:
    """Connect the backend, and return a line for each setting that was changed."""
    project = read_settings(studio, project_id)
    before = find_backend(studio, project_id, backend_url)
    try:
        backend, changes = _connect_backend(
            studio, before, backend_fields(project_id, backend_url, credentials)
        )
        changes += _connect_webhook(studio, project_id, backend_url, before.url if before else backend_url)
    except StudioError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise StudioError(BLOCKED_LOOPBACK, error.status) from None
        raise

    wanted: Json = {"model_version": backend.title, "show_collab_predictions": True}
    if order:
        wanted["sampling"] = _SAMPLING[order]
    current = project.expert_instruction or ""
    has_addon = loads_addon(studio)
    text = updated(current, instructions(project.label_config, status_url, has_addon=has_addon))
    if text.strip() != current.strip():  # with the add-on, a legend replaces the dialog
        wanted |= {"expert_instruction": text, "show_instruction": not has_addon}
    if differing := {name: value for name, value in wanted.items() if getattr(project, name) != value}:
        change_settings(studio, project_id, **differing)
    for name, value in differing.items():
        change = (
            "set to maskloop's"
            if name == "expert_instruction"
            else f"{getattr(project, name)!r} -> {value!r}"
        )
        changes.append(f"project {name}: {change}")
    return changes


def _connect_backend(studio: Studio, before: Any, fields: Json) -> tuple[Any, list[str]]:
    fields = fields | {"is_interactive": True}
    with studio.sdk(f"connect {fields['url']}") as sdk:
        if before is None:
            backend = sdk.ml.create(**fields, title=TITLE, request_options=ONCE)
            return backend, [f"model: added {fields['url']}, interactive, with its webhook"]
        # The password cannot be read back, so a record that does not connect is written again.
        changes = [
            f"model {name}: {getattr(before, name)!r} -> {value!r}"
            for name, value in fields.items()
            if name != "basic_auth_pass" and getattr(before, name) != value
        ] or (["model: connected again"] if before.readable_state != "Connected" else [])
        return sdk.ml.update(before.id, **fields) if changes else before, changes


def find_webhook(studio: Studio, project_id: int, backend_url: str) -> Any:
    with studio.sdk(f"list the webhooks of project {project_id}") as sdk:
        webhooks = sdk.webhooks.list(project=project_id)
    return next((each for each in webhooks if each.url == f"{backend_url.rstrip('/')}/webhook"), None)


def _connect_webhook(studio: Studio, project_id: int, backend_url: str, previous_url: str) -> list[str]:
    wanted = {"url": f"{backend_url}/webhook", "is_active": True, "send_for_all_actions": True}
    webhook = find_webhook(studio, project_id, backend_url)
    changes = []
    with studio.sdk("set the webhook") as sdk:
        if previous_url != backend_url and (stale := find_webhook(studio, project_id, previous_url)):
            sdk.webhooks.delete(stale.id)
            changes.append(f"webhook: removed {stale.url}")
        if webhook is None:
            sdk.webhooks.create(**wanted, project=project_id, request_options=ONCE)
            changes.append(f"webhook: added {wanted['url']}")
        elif any(getattr(webhook, name) != value for name, value in wanted.items()):
            sdk.webhooks.update(webhook.id, **wanted)
            changes.append("webhook: switched on for all events")
    return changes


def name_backend_after(
    studio: Studio, project: ProjectSettings, version: str, credentials: tuple[str, str] | None
) -> None:
    """Label Studio orders tasks only by predictions whose version is the title of the project's backend."""
    if project.model_version == version or not is_ours(project.model_version):
        return
    if backend := find_backend(studio, project.key.id):
        with studio.sdk("rename the model") as sdk:
            sdk.ml.update(
                backend.id, **backend_fields(project.key.id, backend.url, credentials), title=version
            )
        change_settings(studio, project.key.id, model_version=version)
