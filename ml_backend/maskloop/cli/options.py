"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

WorkspaceOption = Annotated[
    Path | None, typer.Option("--workspace", help="By default ./maskloop-workspace.", show_default=False)
]
ImagesOption = Annotated[
    Path | None,
    typer.Option("--images", help="Where the images are, or a layer's raster, if not with the labels."),
]
ClassFieldOption = Annotated[
    str | None,
    typer.Option(
        "--class-field", metavar="NAME", help="The field of a GIS layer or VIA file with the class."
    ),
]
MasksOption = Annotated[
    str | None,
    typer.Option(
        "--masks", metavar="MEANING", help="What mask images hold, such as 1=crop,2=weed or instances=tree."
    ),
]
SkipMissingOption = Annotated[
    bool, typer.Option("--skip-missing", help="Go on although some of the project's images cannot be read.")
]
ProjectOption = Annotated[
    int | None,
    typer.Option(
        "--project",
        help="The Label Studio project's id. Needed if the workspace has several.",
        show_default=False,
    ),
]
