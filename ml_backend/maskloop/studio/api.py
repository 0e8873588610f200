"""The connection to Label Studio: its SDK, and plain HTTP for the few calls that the SDK cannot serve."""

import ipaddress
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import httpx
import orjson

from maskloop_core.errors import MaskloopError

Json = dict[str, Any]

# For calls that add something: the SDK's retry after a lost answer would add it twice.
ONCE = {"max_retries": 0}
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"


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


def explain_connection(error: Exception) -> str:
    if _UNTRUSTED not in str(error):
        return str(error)
    return (
        f"its certificate is not trusted here ({error}); add it, or its issuer's, to a file of certificates "
        "and set SSL_CERT_FILE to that."
    )


class Studio:
    """A thread-safe client. The token is sent to `url` alone: redirects are never followed."""

    def __init__(self, url: str, api_key: str) -> None:
        self.url = url.rstrip("/")
        self.http = httpx.Client(
            base_url=self.url,
            auth=_TokenAuth(self.url, api_key),
            timeout=httpx.Timeout(120, connect=5),
            verify=httpx.create_ssl_context(),  # which reads SSL_CERT_FILE, for loopback too
            trust_env=not is_loopback(httpx.URL(url).host),  # a proxy must not see loopback traffic
        )

    @contextmanager
    def sdk(self, purpose: str) -> Iterator[Any]:
        """Yield the SDK's client, and explain its failures. `purpose` reads as in "read project 3"."""
        from label_studio_sdk.core.api_error import ApiError

        try:
            yield self._sdk
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        except ApiError as error:
            raise self._refusal(purpose, error.status_code, error.body) from None

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Call the API past the SDK, with httpx's options, and return the parsed answer."""
        try:
            response = self.http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        answer = None
        with suppress(orjson.JSONDecodeError):
            answer = orjson.loads(response.content or b"null")
            if response.is_success:
                return answer
        raise self._refusal(f"{method} {path}", response.status_code, answer)

    @cached_property
    def public_url(self) -> httpx.URL:
        """Its HOST setting, by which browsers know it, or else an empty URL. Only its pages tell."""
        try:
            page = self.http.get("/user/login/", auth=None).text
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None
        link = re.search(r'href="([^"]*?)/static/css/', page)
        return httpx.URL(link[1] if link else "")

    @cached_property
    def _sdk(self) -> Any:
        # Its subclass `LabelStudio` adds nothing that we call, and takes a second to import pandas.
        from label_studio_sdk.base_client import LabelStudioBase

        # `http` signs every request, since a click must fetch its image without importing the SDK.
        return LabelStudioBase(
            base_url=self.url, api_key="-", httpx_client=self.http, timeout=self.http.timeout
        )

    def _unreachable(self, error: httpx.HTTPError) -> StudioError:
        if _UNTRUSTED in str(error):
            return StudioError(f"Label Studio at {self.url} answers, but {explain_connection(error)}")
        return StudioError(
            f"Label Studio at {self.url} does not answer ({error}); start it, or check LABEL_STUDIO_URL."
        )

    def _refusal(self, purpose: str, status: int, answer: object) -> StudioError:
        if httpx.codes.is_success(status):
            return StudioError(f"{self.url} does not answer like Label Studio; check LABEL_STUDIO_URL.")
        if status == httpx.codes.UNAUTHORIZED:
            return StudioError(
                "Label Studio rejected the token; copy one from its Account & Settings page "
                "into LABEL_STUDIO_API_KEY.",
                status,
            )
        details = answer if isinstance(answer, dict) else {}
        reason = details.get("validation_errors") or details.get("detail")
        reason = str(reason or httpx.codes.get_reason_phrase(status))[:400]
        return StudioError(f"Label Studio refused to {purpose} ({status}): {reason}", status)


class _TokenAuth(httpx.Auth):
    """A legacy token is sent as it is. A personal one only buys access tokens, which last five minutes."""

    def __init__(self, url: str, api_key: str) -> None:
        self._url = url
        self._api_key = api_key
        self._access_token = ""

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self._api_key.count(".") != 2:  # a personal access token is a JWT, a legacy one plain hex
            request.headers["Authorization"] = f"Token {self._api_key}"
            yield request
            return
        if self._access_token:
            request.headers["Authorization"] = f"Bearer {self._access_token}"
            if (yield request).status_code != httpx.codes.UNAUTHORIZED:
                return
        refreshed = yield httpx.Request(
            "POST",
            f"{self._url}/api/token/refresh/",
            json={"refresh": self._api_key},
            extensions=request.extensions,
        )
        if refreshed.is_success:
            refreshed.read()
            self._access_token = refreshed.json()["access"]
            request.headers["Authorization"] = f"Bearer {self._access_token}"
            yield request
