"""The options of every command that takes orthomosaics."""

from pathlib import Path
from typing import Annotated

import typer

BandsOption = Annotated[
    str | None,
    typer.Option(
        "--bands",
        metavar="R,G,B",
        envvar="MASKLOOP_BANDS",
        help="The bands of a TIFF to show as red, green and blue, such as 5,3,2, or one band for grey.",
    ),
]
PlotsOption = Annotated[
    Path | None,
    typer.Option(
        "--plots",
        exists=True,
        dir_okay=False,
        help="Plot polygons (GeoJSON, GeoPackage or shapefile) to total the instances in, as plots.csv.",
    ),
]
