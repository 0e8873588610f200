"""Checks for the common mistakes in a set-up. Each one that fails names its fix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from maskloop.service.context import Context
from maskloop.service.status.notes import Heartbeat
from maskloop.studio.checks import ProjectChecks
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str | None  # the cause and the fix


def examine(context: Context, project_id: int | None) -> Iterator[Finding]:
    yield _run("Worker", lambda: _require_worker(context.workspace))
    yield _run("Queue", context.queue.size)
    reach = cache(lambda: ProjectChecks(context.access.chosen_project(project_id)))
    yield (studio := _run("Label Studio, token and project", reach))
    if studio.problem:
        return
    checks = reach()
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


def _require_worker(workspace: Workspace) -> None:
    if not Heartbeat.of_living_workers(workspace):
        raise MaskloopError("No worker is alive; run `maskloop up`, or `maskloop worker` on this workspace.")
