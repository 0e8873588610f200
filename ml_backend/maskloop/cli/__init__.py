"""The `maskloop` command. Each command imports its machinery when it runs, so that `--help` is instant."""

import io
import sys

import typer

from maskloop.cli import autolabel, classes, datasets, inspection, results, segmenters, services
from maskloop_core.errors import MaskloopError

app = typer.Typer(
    help="Label a few images; maskloop labels the rest and trains a small segmenter.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (services, inspection, autolabel, classes, datasets, segmenters, results):
    app.add_typer(commands.app)
app.add_typer(classes.app, name="classes")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names may not fit a pipe's code page
    try:
        app()
    except (MaskloopError, OSError) as error:
        sys.exit(f"maskloop: {error}")
