"""The `maskloop` command. Each command imports its machinery when it runs, so that `--help` is instant."""

import sys

import typer

from maskloop.cli import autolabel, datasets, inspection, segmenters, services
from maskloop_core.errors import MaskloopError

app = typer.Typer(
    help="Label a few images; maskloop labels the rest and trains a small segmenter.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (services, inspection, autolabel, datasets, segmenters):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app()
    except (MaskloopError, OSError) as error:
        sys.exit(f"maskloop: {error}")
