"""Turning the image URL of a task into a local file."""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import httpx

from maskloop.studio.api import Json, Studio
from maskloop.studio.catalog import LOCAL_FILES, MissingImageError, ServedImages
from maskloop.studio.downloads import ImageDownload
from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.images import IMAGE_SUFFIXES, read_size_hw


def value_at(data: Json, data_key: str) -> Any:
    """Follow a key such as `img.url` or `frames[0]`, as the editor does. Return None if it leads nowhere."""
    value: Any = data
    try:
        for step in [data_key] if data_key in data else re.findall(r"[^.\[\]]+", data_key):
            value = value[int(step) if isinstance(value, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return value


def nested(data_key: str, value: object) -> Json:
    """Return the task data that has this value under a key such as `image` or `img.url`."""
    outer, _, inner = data_key.partition(".")
    return {outer: nested(inner, value) if inner else value}


def image_urls(task: Json, data_key: str) -> dict[int | None, str]:
    """Return a task's image URLs by item index, which is None unless the task holds a list of images."""
    value = value_at(task["data"], data_key)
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
            self._download(url, project, task_id, path)
        if keep and self.kept:
            # On a full disk, the cache must do.
            with suppress(OSError), staged(self.kept / path.name) as aside:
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

    def _download(self, url: str, project: ProjectKey, task_id: int, path: Path) -> None:
        try:
            with staged(path) as aside:
                ImageDownload(self.studio, self.allowed_hosts, project.id, task_id, aside).run(url)
                read_size_hw(aside)  # so that a login or error page is never cached as the image
        except MaskloopError as error:
            reason = re.sub(r"\.partial-\S+", "it", str(error))  # the file's name while it arrives
            raise MissingImageError(
                f"The image {file_name(url)!r} of task {task_id} failed: {reason}"
            ) from None


def _parse(url: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except httpx.InvalidURL as error:
        raise UnreadableImageError(f"{url[:80]!r} is not an image URL ({error}).") from None
