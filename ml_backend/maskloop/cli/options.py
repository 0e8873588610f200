"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

WorkspaceOption = Annotated[
    Path | None, typer.Option("--workspace", help="By default ./maskloop-workspace.", show_default=False)
]
ProjectOption = Annotated[
    int | None,
    typer.Option(
        "--project", help="The Label Studio project's id. By default the workspace's.", show_default=False
    ),
]
