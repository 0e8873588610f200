"""Pointing a Label Studio project at this backend. Safe to repeat: only what differs is changed."""

from html import escape
from urllib.parse import unquote, urlsplit

import httpx

from maskloop.studio.api import Json, Studio, StudioError
from maskloop.studio.templates import INSTRUCTIONS_HEADING, instructions

TITLE = "maskloop"  # also begins the version of each prediction of ours
INFORMATIVE_ORDER = "Uncertainty sampling"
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


def find_backend(studio: Studio, project_id: int, url: str | None = None) -> Json | None:
    """Return the project's record of this backend, known by its address or its title."""
    backends = studio.request("GET", "/api/ml/", params={"project": project_id})
    return next((each for each in backends if each["url"].rstrip("/") == url or is_ours(each["title"])), None)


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
    project = studio.request("GET", f"/api/projects/{project_id}/")
    before = find_backend(studio, project_id, backend_url)
    try:
        backend, changes = _connect_backend(
            studio, before, backend_fields(project_id, backend_url, credentials)
        )
        changes += _connect_webhook(studio, project_id, backend_url, before["url"] if before else backend_url)
    except StudioError as error:
        if error.status == httpx.codes.FORBIDDEN:
            raise StudioError(BLOCKED_LOOPBACK, error.status) from None
        raise

    wanted = {"model_version": backend["title"], "show_collab_predictions": True}
    if order:
        wanted["sampling"] = _SAMPLING[order]
    current = project["expert_instruction"] or ""
    has_stale_link = current.startswith(INSTRUCTIONS_HEADING) and f'"{escape(status_url)}"' not in current
    if has_stale_link or not current.strip():  # a person's own text stays
        wanted |= {"expert_instruction": instructions(status_url), "show_instruction": True}
    if differing := {name: value for name, value in wanted.items() if project[name] != value}:
        studio.request("PATCH", f"/api/projects/{project_id}/", json=differing)
    for name, value in differing.items():
        change = "set to maskloop's" if name == "expert_instruction" else f"{project[name]!r} -> {value!r}"
        changes.append(f"project {name}: {change}")
    return changes


def _connect_backend(studio: Studio, before: Json | None, fields: Json) -> tuple[Json, list[str]]:
    fields = fields | {"is_interactive": True}
    if before is None:
        backend = studio.request("POST", "/api/ml/", json=fields | {"title": TITLE})
        return backend, [f"model: added {fields['url']}, interactive, with its webhook"]
    # The password cannot be read back, so a record that does not connect is written again.
    changes = [
        f"model {name}: {before[name]!r} -> {value!r}"
        for name, value in fields.items()
        if name in before and before[name] != value
    ] or (["model: connected again"] if before["readable_state"] != "Connected" else [])
    return studio.request("PATCH", f"/api/ml/{before['id']}", json=fields) if changes else before, changes


def find_webhook(studio: Studio, project_id: int, backend_url: str) -> Json | None:
    webhooks = studio.request("GET", "/api/webhooks/", params={"project": project_id})
    return next((each for each in webhooks if each["url"] == f"{backend_url.rstrip('/')}/webhook"), None)


def _connect_webhook(studio: Studio, project_id: int, backend_url: str, previous_url: str) -> list[str]:
    wanted = {"url": f"{backend_url}/webhook", "is_active": True, "send_for_all_actions": True}
    webhook = find_webhook(studio, project_id, backend_url)
    changes = []
    if previous_url != backend_url and (stale := find_webhook(studio, project_id, previous_url)):
        studio.request("DELETE", f"/api/webhooks/{stale['id']}/")
        changes.append(f"webhook: removed {stale['url']}")
    if webhook is None:
        studio.request("POST", "/api/webhooks/", json=wanted | {"project": project_id})
        changes.append(f"webhook: added {wanted['url']}")
    elif any(webhook[name] != value for name, value in wanted.items()):
        studio.request("PATCH", f"/api/webhooks/{webhook['id']}/", json=wanted)
        changes.append("webhook: switched on for all events")
    return changes


def name_backend_after(
    studio: Studio, project: Json, version: str, credentials: tuple[str, str] | None
) -> None:
    """Label Studio orders tasks only by predictions whose version is the title of the project's backend."""
    if project["model_version"] == version or not is_ours(project["model_version"]):
        return
    if backend := find_backend(studio, project["id"]):
        fields = backend_fields(project["id"], backend["url"], credentials)
        studio.request("PATCH", f"/api/ml/{backend['id']}", json=fields | {"title": version})
        studio.request("PATCH", f"/api/projects/{project['id']}/", json={"model_version": version})
