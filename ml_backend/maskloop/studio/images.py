"""Turning the image URL of a task into a local file, without letting that URL reach what it should not.

The SDK's `get_local_path` has no time or size limit, and sends a personal access token unexchanged.
"""

import base64
import hashlib
import ipaddress
import os
import posixpath
import re
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import httpx

from maskloop.studio.api import Json, Studio
from maskloop.studio.catalog import LOCAL_FILES, MissingImageError, ServedImages
from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.images import IMAGE_SUFFIXES, read_size_hw

MAX_IMAGE_BYTES = 200_000_000
DOWNLOAD_TIMEOUT_S = 60
_MAX_REDIRECTS = 5
_CLOUD_SCHEMES = ("s3", "gs", "azure-blob")
_UPLOADS = ("/data/upload/", "/storage-data/uploaded")


def image_urls(task: Json, data_key: str) -> dict[int | None, str]:
    """Return a task's image URLs by item index, which is None unless the task holds a list of images."""
    value = task["data"].get(data_key)
    urls: dict[int | None, str] = dict(enumerate(value)) if isinstance(value, list) else {None: value}
    if not all(isinstance(url, str) and url for url in urls.values()):
        raise UnreadableImageError(f"Task {task['id']} has no image URL under {data_key!r} in its data.")
    return urls


def file_name(url: str) -> str:
    """Return the name that the image had where it came from."""
    parsed = _parse(url)
    return PurePosixPath(parsed.params.get("d") or parsed.params.get("filepath") or parsed.path).name


@dataclass(frozen=True)
class ImageFetcher:
    studio: Studio | None
    downloads: Path
    allowed_hosts: frozenset[str] = frozenset()  # private hosts that the operator has opened
    served: ServedImages | None = None  # the files of our own Label Studio, which need no download
    kept: Path | None = None  # the downloads of labelled images, which are never evicted

    def require_studio(self) -> Studio:
        if self.studio is None:
            raise MaskloopError(
                "No Label Studio is known; set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY, "
                "or pass the --workspace that `up` or `connect` used."
            )
        return self.studio

    def fetch(self, url: str, project: ProjectKey, task_id: int, *, keep: bool = False) -> Path:
        """With `keep`, return a file that stays as it is, whatever becomes of the original or the cache."""
        parsed, name = _parse(url), file_name(url)
        suffix = PurePosixPath(name).suffix.lower()
        if self.served and parsed.path.rstrip("/") == LOCAL_FILES and suffix in IMAGE_SUFFIXES:
            return self.served.locate(parsed.params.get("d", ""), keep=keep)
        digest = hashlib.sha256(f"{project} {url}".encode()).hexdigest()[:32]
        path = self.downloads / (digest + (suffix if suffix in IMAGE_SUFFIXES else ""))
        if self.kept and (self.kept / path.name).exists():
            return self.kept / path.name
        if not path.exists():
            self._download(url, task_id, path)
        if keep and self.kept:
            with (
                suppress(OSError),
                staged(self.kept / path.name) as aside,
            ):  # on a full disk, the cache must do
                shutil.copyfile(path, aside)
            if (self.kept / path.name).exists():
                return self.kept / path.name
        return path

    def trim(self, budget_bytes: int) -> None:
        """Delete the downloads that were read longest ago, until the rest fit."""
        with suppress(FileNotFoundError):
            files = [(entry.stat(), Path(entry)) for entry in os.scandir(self.downloads)]
            for stat, path in sorted(files, key=lambda file: -file[0].st_atime):
                budget_bytes -= stat.st_size
                if budget_bytes < 0:
                    path.unlink()

    def _download(self, url: str, task_id: int, path: Path) -> None:
        try:
            with self._open(_parse(url), url, task_id) as response, staged(path) as aside:
                _save(response, aside)
                read_size_hw(aside)  # so that a login or error page is never cached as the image
        except (httpx.HTTPError, httpx.InvalidURL, socket.gaierror, UnicodeError, MaskloopError) as error:
            reason = re.sub(r"\.partial-\S+", "it", str(error))  # the file's name while it arrives
            raise MissingImageError(
                f"The image {file_name(url)!r} of task {task_id} failed: {reason}"
            ) from None

    @contextmanager
    def _open(self, url: httpx.URL, original: str, task_id: int) -> Iterator[httpx.Response]:
        vouched_for = False
        if (route := _studio_route(url, original, task_id)) is not None:
            if self.studio is None:
                raise MaskloopError("it lies in Label Studio; set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY.")
            with self.studio.http.stream("GET", route) as response:
                if not response.has_redirect_location:
                    yield response
                    return
            # Label Studio points at a storage that its administrator set up, which may well be private.
            url, vouched_for = response.url.join(response.headers["Location"]), True
        with httpx.Client(timeout=DOWNLOAD_TIMEOUT_S) as anonymous:
            for _ in range(_MAX_REDIRECTS):
                with anonymous.stream(
                    "GET",
                    url if vouched_for else self._checked(url),
                    headers={"Host": url.netloc.decode()},
                    extensions={"sni_hostname": url.raw_host.decode()},
                ) as response:
                    if not response.has_redirect_location:
                        yield response
                        return
                url, vouched_for = url.join(response.headers["Location"]), False
        raise MaskloopError(f"its URL redirects {_MAX_REDIRECTS} times or more.")

    def _checked(self, url: httpx.URL) -> httpx.URL:
        """Return the URL by the very address that was checked, so that a second look-up cannot differ."""
        if url.scheme not in ("http", "https") or not url.host:
            raise MaskloopError("expected an upload, a storage file or an http(s) URL.")
        if url.host in self.allowed_hosts:
            return url
        found = socket.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
        addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
        if not all(address.is_global for address in addresses):
            raise MaskloopError(f"{url.host} is a private host; add it to MASKLOOP_ALLOWED_IMAGE_HOSTS.")
        return url.copy_with(host=str(addresses[0]))


def _parse(url: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except httpx.InvalidURL as error:
        raise UnreadableImageError(f"{url[:80]!r} is not an image URL ({error}).") from None


def _studio_route(url: httpx.URL, original: str, task_id: int) -> str | None:
    """Return where Label Studio serves this image, if it does.

    The URL's own host is ignored: it is the name that browsers know, which may not resolve here.
    """
    if url.scheme in _CLOUD_SCHEMES:
        return f"/tasks/{task_id}/presign/?fileuri={base64.urlsafe_b64encode(original.encode()).decode()}"
    is_media = posixpath.normpath(url.path).startswith((LOCAL_FILES, *_UPLOADS))
    return url.raw_path.decode() if is_media and url.scheme in ("", "http", "https") else None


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
