"""Renaming and merging a project's classes."""

from pathlib import Path
from typing import Annotated

import typer

from maskloop.cli.options import ProjectOption, WorkspaceOption
from maskloop.cli.terminal import progress_on_stderr

app = typer.Typer(help="Rename or merge classes, with their labels, ids and model.", no_args_is_help=True)


@app.command()
def rename(old: str, new: str, project: ProjectOption = None, workspace: WorkspaceOption = None) -> None:
    """Give a class another name. This also completes a renaming begun in Label Studio's settings."""
    _change([old], new, False, project, workspace)


@app.command()
def merge(
    classes: list[str],
    into: Annotated[str, typer.Option(help="The class that remains, or a new name for them all.")],
    project: ProjectOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Make one class of several. This cannot be undone."""
    _change([name for name in classes if name != into], into, True, project, workspace)


def _change(old: list[str], new: str, merging: bool, project_id: int | None, folder: Path | None) -> None:
    from maskloop.launch.reaching import open_project
    from maskloop.loop.registry import Registry
    from maskloop.settings import load_settings
    from maskloop.studio.classes import change_classes
    from maskloop.workspace import Workspace

    settings = load_settings(workspace=folder)
    workspace = Workspace(settings.workspace)
    with progress_on_stderr() as progress, open_project(settings, project_id, progress) as project:
        objects = change_classes(project, workspace, old, new, merge=merging)
        Registry(workspace.project(project.key).rounds).rename_classes(dict.fromkeys(old, new))
        name = project.settings().name
    print(f"In {name}, {objects} objects of {', '.join(old)} are now {new}. Reload any open editor.")
