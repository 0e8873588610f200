"""Jobs that hand the user a result: an archive to download, or a command run on a worker."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from maskloop.processes import Service
from maskloop.service.context import Project
from maskloop.service.job import Job, JobKind
from maskloop.service.jobs import results, segmenter
from maskloop.service.prelabelling import model_version
from maskloop.service.queues import JobQueue
from maskloop.service.results.downloads import Download, download_stamp
from maskloop.service.status.summary import labels_stamp
from maskloop.studio.inventory import count_tasks
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.files import partial_path, staged
from maskloop_core.progress import Progress

_SUBMITTABLE = ("train", "evaluate", "deploy", "predict", "export", "autolabel")


def export(project: Project, job: Job, progress: Progress) -> list[Job]:
    (kind,), started_s = job.arguments, time.time()
    archive, config = project.folder.archive(kind), project.studio.config()
    labels = labels_stamp(config, project.studio.labels(config, progress), count_tasks(project.studio))
    with (
        staged(archive) as aside,
        tempfile.TemporaryDirectory(prefix=partial_path(archive).stem, dir=archive.parent) as scratch,
    ):
        version, summary = "", []
        if kind == "segmenter":
            shutil.copytree(run := segmenter.current_run(project, labels, progress), Path(scratch, kind))
            summary = segmenter.read_summary(run)
        else:
            version = _write(project, kind, Path(scratch, kind), progress)
        progress("Packing the download", 0, 0)
        shutil.make_archive(str(aside.with_suffix("")), "zip", scratch, kind)
    stamp = download_stamp(project.folder, kind, labels, version)
    Download(started_s=started_s, stamp=stamp, summary=tuple(summary)).save(
        Download.path(project.folder, kind)
    )
    return [Job(kind=JobKind.SYNC, project=project.key)]


def _write(project: Project, kind: str, folder: Path, progress: Progress) -> str:
    """Fill a folder, and return the version of the model that had a part in it."""
    if kind == "model":
        version, model = results.current_model(project, progress)
        model.save(folder)
        return version
    if kind == "results":
        shutil.copytree(
            results.current_results(project, progress), folder, ignore=shutil.ignore_patterns(".*")
        )
        config = project.studio.config()
        if report := results.report_survey(project, config, project.studio.labels(config, progress)):
            report.write(folder)
        return model_version(project)
    from maskloop.studio.exporting import export_project

    export_project(project.studio, project.workspace, kind, folder, progress=progress)
    return ""


def run_command(workspace: Workspace, job: Job, progress: Progress) -> None:
    """Run a command line in a process of its own, from the folder in which it was submitted."""
    folder, *arguments = job.arguments
    _check_submittable(arguments)
    progress(f"Running maskloop {arguments[0]}", 0, 0)
    log_path = _command_log(workspace, job)
    log_path.parent.mkdir(parents=True, exist_ok=True)
    environment = {"MASKLOOP_WORKSPACE": str(workspace.root.absolute())}
    with (
        log_path.open("wb") as output,
        Service("The command", ["maskloop", *arguments], environment, output, Path(folder)) as command,
    ):
        if command.wait():
            raise MaskloopError(f"`maskloop {arguments[0]}` ended with an error; see {log_path}.")


def submit_command(workspace: Workspace, queue: JobQueue, arguments: Sequence[str]) -> Path:
    """Queue a command line, and return the file that will hold its output."""
    _check_submittable(arguments)
    job = Job(kind=JobKind.COMMAND, arguments=(str(Path.cwd()), *arguments))
    queue.put(job)
    return _command_log(workspace, job)


def _check_submittable(arguments: Sequence[str]) -> None:
    if arguments[0] not in _SUBMITTABLE:
        raise MaskloopError(f"A worker runs {', '.join(_SUBMITTABLE)}; it cannot run {arguments[0]!r}.")


def _command_log(workspace: Workspace, job: Job) -> Path:
    return workspace.state / "commands" / f"{job.name}.log"
