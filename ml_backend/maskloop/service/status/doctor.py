"""Checks for the common mistakes in a set-up. Each one that fails names its fix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import httpx

from maskloop.launch.reaching import chosen_project_id
from maskloop.service.context import Resources
from maskloop.service.prelabelling import task_images
from maskloop.service.status.notes import Heartbeat
from maskloop.studio.api import Json, StudioError
from maskloop.studio.connect import BLOCKED_LOOPBACK, find_backend, find_webhook
from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError
from maskloop_core.images import read_size_hw
from maskloop_core.label_studio.config import parse_config

_IMAGES_TRIED = 3


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str | None  # the cause and the fix


def examine(resources: Resources, project_id: int | None) -> Iterator[Finding]:
    checks = _Checks(resources, project_id)
    yield _run("Worker", checks.worker)
    yield _run("Queue", resources.queue.size)
    yield (studio := _run("Label Studio, token and project", lambda: checks.project))
    if studio.problem:
        return
    yield _run("Labelling config", checks.config)
    yield _run("Images", checks.images)
    yield (backend := _run("Backend", checks.connection))
    if not backend.problem:
        yield _run("Interactive mode", checks.interactive)
        yield _run("Webhook", checks.webhook)
        yield _run("Pre-labels", checks.prelabels)


def _run(subject: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except MaskloopError as error:
        return Finding(subject, str(error))
    return Finding(subject, None)


@dataclass
class _Checks:
    resources: Resources
    project_id: int | None

    @cached_property
    def project(self) -> Json:
        return self.resources.studio.project(chosen_project_id(self.resources, self.project_id))

    @cached_property
    def backend(self) -> Json:
        studio = self.resources.studio
        backends = studio.request("GET", "/api/ml/", params={"project": self.project["id"]})
        if not backends:
            raise MaskloopError("The project has no model; run `maskloop connect`.")
        if (ours := find_backend(studio, self.project["id"])) and ours["id"] != min(
            each["id"] for each in backends
        ):
            raise MaskloopError(
                "Label Studio uses only a project's first model; delete the others in its settings."
            )
        return ours or backends[0]

    def worker(self) -> None:
        if not Heartbeat.of_living_workers(self.resources.workspace):
            raise MaskloopError(
                "No worker is alive; run `maskloop up`, or `maskloop worker` on this workspace."
            )

    def config(self) -> None:
        config = parse_config(self.project["label_config"])
        config.require_output()
        if not config.has_prompt_tool:
            raise MaskloopError(
                'The config has no smart tool; add a KeyPoint or Rectangle with smart="true".'
            )

    def images(self) -> None:
        config, key = parse_config(self.project["label_config"]), ProjectKey.of(self.project)
        tasks, _ = self.resources.studio.find_tasks(key.id, fields="id,data", limit=_IMAGES_TRIED)
        if not tasks:
            raise MaskloopError("The project has no tasks; import some images.")
        for task in tasks:
            for path in task_images(self.resources, key, task, config).values():
                read_size_hw(path)

    def connection(self) -> None:
        try:
            # Label Studio checks a model's address before anything else, and stores nothing on a failure.
            self.resources.studio.request("POST", "/api/ml/", json={"url": self.backend["url"]})
        except StudioError as error:
            if error.status == httpx.codes.FORBIDDEN:
                raise MaskloopError(BLOCKED_LOOPBACK) from None
        if self.backend["readable_state"] in ("Disconnected", "Error"):
            raise MaskloopError(
                f"Label Studio cannot use {self.backend['url']}; start `maskloop serve`, then run "
                "`maskloop connect` with the same BASIC_AUTH_USER and BASIC_AUTH_PASS."
            )

    def interactive(self) -> None:
        if not self.backend["is_interactive"]:
            raise MaskloopError(
                "Interactive preannotations are off, so clicks do nothing; run `maskloop connect`."
            )

    def webhook(self) -> None:
        webhook = find_webhook(self.resources.studio, self.project["id"], self.backend["url"])
        if not (webhook and webhook["is_active"]):
            raise MaskloopError(
                "The webhook is missing or off, so rounds start late; run `maskloop connect`."
            )

    def prelabels(self) -> None:
        if (
            not self.project["show_collab_predictions"]
            or self.project["model_version"] != self.backend["title"]
        ):
            raise MaskloopError("The project does not pre-label with this model; run `maskloop connect`.")
