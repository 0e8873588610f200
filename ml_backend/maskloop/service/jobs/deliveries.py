"""Jobs that hand the user a result: an archive to download, or a command run on a worker."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from maskloop.processes import Service
from maskloop.service.context import Resources
from maskloop.service.jobs.job import Job, Kind
from maskloop.workspace import ProjectFolder
from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged
from maskloop_core.progress import Progress

_SUBMITTABLE = ("train", "evaluate", "deploy", "predict", "export", "autolabel")


def archive_path(project: ProjectFolder, format: str) -> Path:
    return project.exports / f"{format}.zip"


def export(resources: Resources, job: Job, progress: Progress) -> None:
    from maskloop.studio.exporting import export_project

    (format,) = job.arguments
    archive = archive_path(resources.workspace.project(job.project_key), format)
    with staged(archive) as aside, tempfile.TemporaryDirectory(prefix=".", dir=archive.parent) as scratch:
        project = resources.access.project(job.project_key)
        export_project(project, resources.workspace, format, Path(scratch, format), progress=progress)
        progress("Packing the export", 0, 0)
        shutil.make_archive(str(aside.with_suffix("")), "zip", scratch, format)


def run_command(resources: Resources, job: Job, progress: Progress) -> None:
    """Run a command line in a process of its own, from the folder in which it was submitted."""
    folder, *arguments = job.arguments
    _check_submittable(arguments)
    progress(f"Running maskloop {arguments[0]}", 0, 0)
    log_path = _command_log(resources, job)
    log_path.parent.mkdir(parents=True, exist_ok=True)
    environment = {"MASKLOOP_WORKSPACE": str(resources.workspace.root.absolute())}
    with (
        log_path.open("wb") as output,
        Service("The command", ["maskloop", *arguments], environment, output, Path(folder)) as command,
    ):
        if command.wait():
            raise MaskloopError(f"`maskloop {arguments[0]}` ended with an error; see {log_path}.")


def submit_command(resources: Resources, arguments: Sequence[str]) -> Path:
    """Queue a command line, and return the file that will hold its output."""
    _check_submittable(arguments)
    job = Job(kind=Kind.COMMAND, arguments=(str(Path.cwd()), *arguments))
    resources.queue.put(job)
    return _command_log(resources, job)


def _check_submittable(arguments: Sequence[str]) -> None:
    if arguments[0] not in _SUBMITTABLE:
        raise MaskloopError(f"A worker runs {', '.join(_SUBMITTABLE)}; it cannot run {arguments[0]!r}.")


def _command_log(resources: Resources, job: Job) -> Path:
    return resources.workspace.state / "commands" / f"{job.name}.log"
