"""The labelling loop without Label Studio."""

import typer

app = typer.Typer()
