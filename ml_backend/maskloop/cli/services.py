"""Starting and inspecting Label Studio, the backend and its workers."""

import typer

app = typer.Typer()
