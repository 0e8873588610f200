"""Who may call the backend."""

import base64
import secrets
from collections.abc import Mapping

from fastapi import HTTPException

from maskloop.studio.api import is_loopback
from maskloop_core.errors import MaskloopError

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="maskloop", charset="UTF-8"'}


def refuse_open_bind(host: str, credentials: tuple[str, str] | None) -> None:
    if credentials is None and not is_loopback(host):
        raise MaskloopError(
            f"Listening on {host} would let anyone use this backend; set BASIC_AUTH_USER and BASIC_AUTH_PASS."
        )


class Guard:
    def __init__(self, credentials: tuple[str, str] | None) -> None:
        self._expected = credentials and b"Basic " + base64.b64encode(":".join(credentials).encode())

    def check(self, path: str, headers: Mapping[str, str]) -> None:
        # A browser names the page behind every POST, and cannot hide a name that was rebound to loopback.
        origin, host = headers.get("origin"), headers.get("host", "")
        if origin is not None and origin.partition("://")[2] != host:
            raise HTTPException(403, "Web pages may not call this backend.")
        if not self._expected and not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            raise HTTPException(
                403, "Without credentials, this backend answers only as localhost or 127.0.0.1."
            )
        # Label Studio sends events without credentials, so they are only ever taken as hints.
        if path != "/webhook" and not self.is_authorised(headers):
            raise HTTPException(401, "Send BASIC_AUTH_USER and BASIC_AUTH_PASS.", _CHALLENGE)

    def is_authorised(self, headers: Mapping[str, str]) -> bool:
        given = headers.get("authorization", "").encode()
        return not self._expected or secrets.compare_digest(given, self._expected)
