"""Downloading a task's image, without letting its URL reach what it should not.

The SDK's `get_local_path` has no time or size limit, and sends a personal access token unexchanged.
"""

import base64
import ipaddress
import posixpath
import re
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import httpx

from maskloop.studio.api import Studio, explain_connection, is_loopback
from maskloop_core.errors import MaskloopError

MAX_IMAGE_BYTES = 200_000_000
DOWNLOAD_TIMEOUT_S = 60
_MAX_REDIRECTS = 5
_CLOUD_SCHEMES = ("s3", "gs", "azure-blob")
_UPLOADS = "/data/upload/"
_MEDIA = re.compile(rf"(?:{_UPLOADS}|/data/local-files|/storage-data/uploaded).*")  # after any sub-path


@dataclass(frozen=True)
class ImageDownload:
    studio: Studio | None
    allowed_hosts: frozenset[str]
    project_id: int
    task_id: int
    target: Path

    def run(self, address: str) -> None:
        try:
            self._run(address)
        except (httpx.HTTPError, httpx.InvalidURL, socket.gaierror, UnicodeError) as error:
            raise MaskloopError(explain_connection(error)) from None

    def _run(self, address: str) -> None:
        url = httpx.URL(address)
        if (route := self._studio_route(url, address)) is None:
            self._from_web(url)
        elif url.scheme not in ("http", "https") or self._is_studio(url):
            self._from_studio(route)
        else:
            try:
                self._from_web(url)
            except (httpx.HTTPError, socket.gaierror, MaskloopError):
                # Perhaps only browsers know ours by this name. Uploads get random names, so none clash.
                if self.studio is None or not route.startswith(f"{_UPLOADS}{self.project_id}/"):
                    raise
                self._from_studio(route)

    def _studio_route(self, url: httpx.URL, address: str) -> str | None:
        """Return where Label Studio would serve this image, if the URL has one of its forms."""
        if url.scheme in _CLOUD_SCHEMES:
            encoded = base64.urlsafe_b64encode(address.encode()).decode()
            return f"/tasks/{self.task_id}/presign/?fileuri={encoded}"
        if url.scheme not in ("", "http", "https") or ".." in url.path.split("/"):
            return None
        if re.match(r"upload/\d+/", address):  # an upload in object storage is known by its key
            return f"/data/{quote(address)}"
        media = _MEDIA.search(url.raw_path.decode())
        return media[0] if media and _MEDIA.search(posixpath.normpath(url.path)) else None

    def _is_studio(self, url: httpx.URL) -> bool:
        """Browsers often know it by another name: as localhost, or by its HOST setting."""
        if is_loopback(url.host) and url.host not in self.allowed_hosts:
            return True
        return self.studio is not None and (
            url.netloc == self.studio.http.base_url.netloc or url.netloc == self.studio.public_url.netloc
        )

    def _from_studio(self, route: str) -> None:
        if self.studio is None:
            raise MaskloopError("it lies in Label Studio; set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY.")
        with self.studio.http.stream("GET", route) as response:
            if not response.has_redirect_location:
                _save(response, self.target)
                return
        # Label Studio points at a storage that its administrator set up, which may well be private.
        self._from_web(response.url.join(response.headers["Location"]), vouched_for=True)

    def _from_web(self, url: httpx.URL, *, vouched_for: bool = False) -> None:
        named, login = None if vouched_for else url, None
        with httpx.Client(timeout=DOWNLOAD_TIMEOUT_S) as anonymous:
            for _ in range(_MAX_REDIRECTS):
                with anonymous.stream(
                    "GET",
                    url if vouched_for else self._checked(url),
                    headers={"Host": url.netloc.decode()},
                    auth=login,
                    extensions={"sni_hostname": url.raw_host.decode()},
                ) as response:
                    if response.has_redirect_location:
                        url, vouched_for, login = url.join(response.headers["Location"]), False, None
                        continue
                    # The project's login goes only to the URL that the task names, and only if that asks.
                    is_asked = response.status_code == httpx.codes.UNAUTHORIZED and url == named and not login
                    if not (is_asked and (login := self._project_login())):
                        _save(response, self.target)
                        return
        raise MaskloopError(f"its URL redirects {_MAX_REDIRECTS} times or more.")

    def _project_login(self) -> tuple[str, str] | None:
        """Past the SDK, since a click may be waiting."""
        if self.studio is None:
            return None
        fields = {"include": "task_data_login,task_data_password"}
        project = self.studio.request("GET", f"/api/projects/{self.project_id}/", params=fields)
        login = project.get("task_data_login"), project.get("task_data_password")
        return login if all(login) else None

    def _checked(self, url: httpx.URL) -> httpx.URL:
        """Return the URL by the very address that was checked, so that a second look-up cannot differ.

        A proxy makes its own look-up, needs the name for that, and may know names that are unknown here.
        """
        if url.scheme not in ("http", "https") or not url.host:
            raise MaskloopError("expected an upload, a storage file or an http(s) URL.")
        if url.host in self.allowed_hosts:
            return url
        is_proxied = bool({url.scheme, "all"} & getproxies().keys()) and not proxy_bypass(url.host)
        try:
            found = socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if not is_proxied:
                raise
            return url
        addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
        if not all(address.is_global for address in addresses):
            raise MaskloopError(f"{url.host} is a private host; add it to MASKLOOP_ALLOWED_IMAGE_HOSTS.")
        return url if is_proxied else url.copy_with(host=str(addresses[0]))


def _save(response: httpx.Response, path: Path) -> None:
    if not response.is_success:
        answer = f"{response.status_code} {response.reason_phrase}"
        raise MaskloopError(f"its server answered {answer}; restore the image, or delete the task.")
    deadline = time.monotonic() + DOWNLOAD_TIMEOUT_S
    with path.open("wb") as file:
        for chunk in response.iter_bytes():
            file.write(chunk)
            if max(file.tell(), int(response.headers.get("Content-Length", 0))) > MAX_IMAGE_BYTES:
                raise MaskloopError(f"it is larger than {MAX_IMAGE_BYTES // 10**6} MB.")
            if time.monotonic() > deadline:
                raise MaskloopError(f"it did not arrive within {DOWNLOAD_TIMEOUT_S} s.")
