"""Moving labels between Label Studio and dataset formats."""

import typer

app = typer.Typer()
