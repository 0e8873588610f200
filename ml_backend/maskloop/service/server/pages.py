"""The routes for people and for monitoring: the status page, dataset downloads and Prometheus metrics."""

from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST

from maskloop.service.job import Job, JobKind
from maskloop.service.queues import JobQueue
from maskloop.service.status.metrics import Metrics
from maskloop.service.status.rendering import as_html
from maskloop.service.status.report import read_status
from maskloop.workspace import ProjectFolder, ProjectKey, Workspace

Format = Literal["yolo", "coco", "voc"]
_NO_SCRIPTS_OR_FRAMING = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
}


def status_routes(workspace: Workspace, queue: JobQueue, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    def known(project: str) -> ProjectFolder:
        folder = workspace.project(ProjectKey.parse(project))
        if not folder.path.is_dir():
            raise HTTPException(404, f"Project {project} does not use this backend.")
        return folder

    @router.get("/")
    def status_page() -> Response:
        return HTMLResponse(as_html(read_status(workspace, queue)), headers=_NO_SCRIPTS_OR_FRAMING)

    @router.post("/exports/{project}/{format}")
    def start_export(project: str, format: Format) -> Response:
        folder = known(project)
        folder.archive(format).unlink(missing_ok=True)  # so that nobody takes the last one for the new one
        queue.put(Job(kind=JobKind.EXPORT, project=folder.key, arguments=(format,)))
        return RedirectResponse("../../", 303)

    @router.get("/exports/{project}/{format}")
    def download_export(project: str, format: Format) -> Response:
        folder = known(project)
        if not (archive := folder.archive(format)).exists():
            raise HTTPException(404, "That export is not ready; start one on the status page.")
        return FileResponse(archive, filename=f"project-{folder.key.id}-{format}.zip")

    @router.get("/metrics")
    def prometheus() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return router
