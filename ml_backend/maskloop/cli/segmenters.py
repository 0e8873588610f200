"""Training, evaluating, deploying and running the segmenters."""

import typer

app = typer.Typer()
