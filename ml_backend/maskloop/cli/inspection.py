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
    from maskloop.service.context import Resources
    from maskloop.service.status.rendering import as_text
    from maskloop.service.status.report import read_status
    from maskloop.settings import load_settings

    report = read_status(Resources(load_settings(workspace=workspace)))
    print(report.model_dump_json() if as_json else as_text(report))


@app.command()
def doctor(project: ProjectOption = None, workspace: WorkspaceOption = None) -> None:
    """Check the set-up, and name the fix for each mistake."""
    from maskloop.service.context import Resources
    from maskloop.service.status.doctor import examine
    from maskloop.settings import service_settings

    failures = 0
    for finding in examine(Resources(service_settings(workspace)), project):
        print(
            f"FAIL  {finding.subject}: {finding.problem}" if finding.problem else f"ok    {finding.subject}"
        )
        failures += bool(finding.problem)
    if failures:
        raise MaskloopError(f"{failures} of the checks failed; each line above names its fix.")
