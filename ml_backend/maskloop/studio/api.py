"""Label Studio's REST API, as plain JSON."""

import ipaddress
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import httpx
import orjson

from maskloop_core.errors import MaskloopError

Json = dict[str, Any]

_PROJECT_FIELDS = "id,created_at,title,label_config,model_version,sampling,show_collab_predictions"
# One list selects the fields of a task and those of its annotations.
_TASK_FIELDS = (
    "id,data,updated_at,annotations,predictions,draft_exists,"
    "result,was_cancelled,ground_truth,parent_prediction,created_at"
)
_TASKS_PER_REQUEST = 50  # in full, a task can weigh a megabyte


class StudioError(MaskloopError):
    """Label Studio could not be reached, or refused a request."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def where(column: str, operator: str, value: int | bool | list[str]) -> Json:
    """Return one Data Manager condition."""
    kind = {int: "Number", bool: "Boolean", list: "List"}[type(value)]
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": kind, "value": value}


class Studio:
    """A thread-safe client. The token is sent to `url` alone: redirects are never followed."""

    def __init__(self, url: str, api_key: str) -> None:
        self.url = url.rstrip("/")
        is_personal_access_token = api_key.count(".") == 2  # a JWT; a legacy token is plain hex
        self.http = httpx.Client(
            base_url=self.url,
            auth=_RefreshingAuth(self.url, api_key) if is_personal_access_token else None,
            headers={} if is_personal_access_token else {"Authorization": f"Token {api_key}"},
            timeout=httpx.Timeout(120, connect=5),
            trust_env=not is_loopback(httpx.URL(url).host),  # a proxy must not see loopback traffic
        )

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Call the API with httpx's options, and return the parsed answer."""
        try:
            response = self.http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise StudioError(
                f"Label Studio at {self.url} does not answer ({error}); start it, or check LABEL_STUDIO_URL."
            ) from None
        if not response.is_success:
            raise StudioError(_explain(response), response.status_code)
        try:
            return orjson.loads(response.content or b"null")
        except orjson.JSONDecodeError:
            raise StudioError(
                f"{self.url} does not answer like Label Studio; check LABEL_STUDIO_URL."
            ) from None

    def project(self, project_id: int) -> Json:
        """Return a project's identity and the settings that the loop obeys, without its costly counters."""
        return self.request("GET", f"/api/projects/{project_id}/", params={"include": _PROJECT_FIELDS})

    def find_tasks(
        self,
        project_id: int,
        *conditions: Json,
        fields: str,
        limit: int,
        order: str = "tasks:id",
        among: Sequence[int] = (),
    ) -> tuple[list[Json], int]:
        """Return `fields` of the first tasks that meet every condition, and how many do in all."""
        query: Json = {"filters": {"conjunction": "and", "items": conditions}, "ordering": [order]}
        if among:
            query["selectedItems"] = {"all": False, "included": among}
        answer = self._list(project_id, query, include=fields, page_size=limit)
        return answer["tasks"], answer["total"]

    def all_tasks(self, project_id: int, *conditions: Json, fields: str) -> Iterator[Json]:
        """Yield `fields` of each task that meets every condition. They must include the id."""
        last_id = 0  # unlike a page number, this does not shift while people submit and delete
        while True:
            later = where("id", "greater", last_id)
            tasks, remaining = self.find_tasks(project_id, later, *conditions, fields=fields, limit=1000)
            yield from tasks
            if len(tasks) >= remaining:
                return
            last_id = tasks[-1]["id"]

    def tasks(self, project_id: int, ids: Sequence[int]) -> Iterator[Json]:
        """Yield those of the tasks that still exist, with their annotations and predictions.

        This uses the list route, because reading a single task makes Label Studio call the backend.
        """
        for start in range(0, len(ids), _TASKS_PER_REQUEST):
            query = {"selectedItems": {"all": False, "included": ids[start : start + _TASKS_PER_REQUEST]}}
            yield from self._list(project_id, query, fields="all", include=_TASK_FIELDS)["tasks"]

    def _list(self, project_id: int, query: Json, **params: Any) -> Json:
        params |= {"project": project_id, "resolve_uri": False, "query": orjson.dumps(query).decode()}
        return self.request("GET", "/api/tasks/", params=params)


class _RefreshingAuth(httpx.Auth):
    """A personal access token only buys access tokens, which last five minutes."""

    def __init__(self, url: str, refresh_token: str) -> None:
        self._url = url
        self._refresh_token = refresh_token
        self._access_token = ""

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self._access_token:
            request.headers["Authorization"] = f"Bearer {self._access_token}"
            if (yield request).status_code != httpx.codes.UNAUTHORIZED:
                return
        refreshed = yield httpx.Request(
            "POST",
            f"{self._url}/api/token/refresh/",
            json={"refresh": self._refresh_token},
            extensions=request.extensions,
        )
        if refreshed.is_success:
            refreshed.read()
            self._access_token = refreshed.json()["access"]
            request.headers["Authorization"] = f"Bearer {self._access_token}"
            yield request


def _explain(response: httpx.Response) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        return (
            "Label Studio rejected the token; copy one from its Account & Settings page "
            "into LABEL_STUDIO_API_KEY."
        )
    try:
        answer = response.json()
        reason = answer.get("validation_errors") or answer["detail"]
    except (AttributeError, KeyError, ValueError):
        reason = response.reason_phrase
    call = f"{response.request.method} {response.request.url.path}"
    return f"Label Studio answered {call} with {response.status_code}: {str(reason)[:400]}"
