"""The routes for people and for monitoring: the project page, its buttons and files, and Prometheus."""

import hashlib
import time
from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError

from maskloop.service.context import Context
from maskloop.service.failures import Failures
from maskloop.service.job import Job, JobKind
from maskloop.service.results.downloads import Download, DownloadKind, download_job, download_stamp
from maskloop.service.results.findings import Choices, plots_file, results_folder
from maskloop.service.server.bodies import read_body
from maskloop.service.status.metrics import Metrics
from maskloop.service.status.page import project_pages
from maskloop.service.status.rendering import as_html
from maskloop.service.status.report import read_status
from maskloop.service.status.summary import LabelSummary
from maskloop.workspace import ProjectFolder, ProjectKey
from maskloop_core.errors import MaskloopError
from maskloop_core.files import write_atomically
from maskloop_core.names import UniqueNames
from maskloop_core.reports.units import Area, Reference

MAX_PLOTS_BYTES = 50_000_000
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css"}
_FRESH = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_OWN_FILES_ONLY = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
}


def page_routes(context: Context, metrics: Metrics) -> APIRouter:
    router, workspace, settings = APIRouter(), context.workspace, context.settings

    def known(project: str) -> ProjectFolder:
        folder = workspace.project(ProjectKey.parse(project))
        if not folder.path.is_dir():
            raise HTTPException(404, f"Project {project} does not use this backend.")
        return folder

    def start(job: Job) -> Response:
        """Lead back to the page, and tell it the time by this machine's clock."""
        asked_s = time.time()
        Failures(workspace).forget(job)
        context.queue.put(job)
        return RedirectResponse(f"../../?at={asked_s}", 303)

    @router.get("/")
    def page() -> Response:
        status = read_status(workspace, context.queue)
        projects = project_pages(workspace, status, settings.editor_url or settings.label_studio_url or "")
        return HTMLResponse(as_html(status, projects), headers=_FRESH | _OWN_FILES_ONLY)

    @router.get("/page.{suffix}")
    def asset(suffix: Literal["js", "css"]) -> Response:
        source = files("maskloop.service.status") / "static" / f"page.{suffix}"
        return Response(source.read_bytes(), media_type=_MEDIA_TYPES[suffix], headers=_FRESH)

    @router.post("/results/{project}/everything")
    async def label_everything(project: str, request: Request) -> Response:
        folder, body = known(project), await read_body(request)
        if body:
            await run_in_threadpool(_choose, folder, body)
        return await run_in_threadpool(start, Job(kind=JobKind.LABEL_ALL, project=folder.key))

    @router.post("/results/{project}/checks")
    def draw_checks(project: str) -> Response:
        return start(Job(kind=JobKind.SURVEY, project=known(project).key))

    @router.put("/results/{project}/plots")
    async def set_plots(project: str, request: Request, name: str = "") -> Response:
        folder = known(project)
        await run_in_threadpool(_keep_plots, folder, name, await read_body(request, MAX_PLOTS_BYTES))
        return Response(status_code=204)

    @router.get("/results/{project}/files/{name:path}")
    def result_file(project: str, name: str) -> Response:
        folder = results_folder(known(project)).resolve()
        if "\0" in name or not (
            (path := (folder / name).resolve()).is_relative_to(folder) and path.is_file()
        ):
            raise HTTPException(404, "The results have no such file; reload the project page.")
        return FileResponse(path, filename=None if path.suffix == ".jpg" else path.name, headers=_FRESH)

    @router.post("/exports/{project}/{kind}")
    def start_download(project: str, kind: DownloadKind) -> Response:
        folder = known(project)
        Download.path(folder, kind).unlink(
            missing_ok=True
        )  # so that nobody takes the last one for the new one
        return start(download_job(folder.key, kind))

    @router.get("/exports/{project}/{kind}")
    def download(project: str, kind: DownloadKind, since: float | None = None) -> Response:
        """Serve an archive that is up to date, or that was begun `since` the caller asked for it."""
        folder = known(project)
        made, labels = (
            Download.load_if_sound(Download.path(folder, kind)),
            LabelSummary.load_if_sound(LabelSummary.path(folder)),
        )
        current = labels and download_stamp(folder, kind, labels.stamp, labels.model_version)
        if made is None or not (made.stamp == current if since is None else made.started_s >= since):
            raise HTTPException(
                404, "That download is not ready, or out of date; start one on the project page."
            )
        return FileResponse(
            folder.archive(kind), filename=f"project-{folder.key.id}-{kind}.zip", headers=_FRESH
        )

    @router.get("/metrics")
    def prometheus() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return router


def _choose(project: ProjectFolder, body: bytes) -> None:
    """Refuse a mistake now, while the user is looking."""
    try:
        given = Choices.model_validate_json(body)
    except ValidationError:
        raise MaskloopError("The minimum score must be a number from 0.01 to 1, or be left empty.") from None
    if given.min_area:
        Area.parse(given.min_area)
    if given.reference:
        Reference.parse(given.reference)
    typed = given.model_dump(include={"min_score", "min_area", "reference"})
    Choices.of(project).model_copy(update=typed).save(Choices.path(project))


def _keep_plots(project: ProjectFolder, name: str, content: bytes) -> None:
    """An empty file takes the plots away."""
    from maskloop_core.geo.plots import read_plots  # GDAL takes a while to load

    name, file = UniqueNames().claim(name or "plots"), ""
    if content:
        if name.lower().endswith((".shp", ".zip")):
            raise MaskloopError("A shapefile is several files; save the plots as a GeoPackage or as GeoJSON.")
        file = f"{hashlib.sha256(content).hexdigest()[:16]}/{name}"
        write_atomically(path := plots_file(project, file), content)
        try:
            read_plots(path)
        except MaskloopError:
            path.unlink()
            raise
    Choices.of(project).model_copy(update={"plots": file}).save(Choices.path(project))
