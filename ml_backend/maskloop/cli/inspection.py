"""Finding out what the loop is doing, and what is misconfigured."""

from typing import Annotated

import typer

from maskloop.cli.options import ProjectOption, WorkspaceOption
from maskloop_core.errors import MaskloopError

app = typer.Typer()


@app.command()
def status(
    workspace: WorkspaceOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what the loop is doing: labels, rounds and the last error."""
    from maskloop.service.queues import open_queue
    from maskloop.service.status.rendering import as_text
    from maskloop.service.status.report import read_status
    from maskloop.settings import load_settings
    from maskloop.workspace import Workspace

    settings = load_settings(workspace=workspace)
    report = read_status(Workspace(settings.workspace), open_queue(settings))
    print(report.model_dump_json() if as_json else as_text(report))


@app.command()
def doctor(project: ProjectOption = None, workspace: WorkspaceOption = None) -> None:
    """Check the set-up, and name the fix for each mistake."""
    from maskloop.service.context import Context
    from maskloop.service.status.doctor import examine
    from maskloop.settings import service_settings

    failures = 0
    for finding in examine(Context(service_settings(workspace)), project):
        print(
            f"FAIL  {finding.subject}: {finding.problem}" if finding.problem else f"ok    {finding.subject}"
        )
        failures += bool(finding.problem)
    if failures:
        raise MaskloopError(f"{failures} of the checks failed; each line above names its fix.")
