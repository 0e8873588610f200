"""Checks for the common mistakes in a project's set-up. Each raises an error that names the fix."""

from functools import cached_property
from typing import Any

from maskloop.studio.connect import BLOCKED_LOOPBACK, find_webhook, is_ours, list_backends, refuses_address
from maskloop.studio.project import StudioProject
from maskloop.studio.smart_tools import BROKEN_TOOLS, smart_tools
from maskloop_core.errors import MaskloopError
from maskloop_core.images import read_size_hw

_IMAGES_TRIED = 3


class ProjectChecks:
    def __init__(self, project: StudioProject) -> None:
        self._project = project
        self._settings = project.settings()

    def config(self) -> None:
        if not smart_tools(self._settings.label_config).work:
            raise MaskloopError(f"{BROKEN_TOOLS}; run `maskloop connect --repair`.")

    def images(self) -> None:
        tasks, _ = self._project.tasks.find(fields="id,data", limit=_IMAGES_TRIED)
        if not tasks:
            raise MaskloopError("The project has no tasks; import some images.")
        for task in tasks:
            for path in self._project.task_images(task, self._settings.config).values():
                read_size_hw(path)

    def connection(self) -> None:
        if refuses_address(self._project.studio, self._backend.url):
            raise MaskloopError(BLOCKED_LOOPBACK)
        if self._backend.readable_state in ("Disconnected", "Error"):
            raise MaskloopError(
                f"Label Studio cannot use {self._backend.url}; start `maskloop serve`, then run "
                "`maskloop connect` with the same BASIC_AUTH_USER and BASIC_AUTH_PASS."
            )

    def interactive(self) -> None:
        if not self._backend.is_interactive:
            raise MaskloopError(
                "Interactive preannotations are off, so clicks do nothing; run `maskloop connect`."
            )

    def webhook(self) -> None:
        webhook = find_webhook(self._project.studio, self._project.key.id, self._backend.url)
        if not (webhook and webhook.is_active):
            raise MaskloopError(
                "The webhook is missing or off, so rounds start late; run `maskloop connect`."
            )

    def prelabels(self) -> None:
        if not self._settings.shows_prelabels or self._settings.model_version != self._backend.title:
            raise MaskloopError("The project does not pre-label with this model; run `maskloop connect`.")

    @cached_property
    def _backend(self) -> Any:
        if not (backends := list_backends(self._project.studio, self._project.key.id)):
            raise MaskloopError("The project has no model; run `maskloop connect`.")
        first = min(backends, key=lambda backend: backend.id)
        if not is_ours(first.title) and any(is_ours(backend.title) for backend in backends):
            raise MaskloopError(
                "Label Studio uses only a project's first model; delete the others in its settings."
            )
        return first
