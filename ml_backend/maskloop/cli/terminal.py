"""What commands say on stderr. Progress is a bar on a terminal, and a line per phase in a log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from maskloop_core.progress import Progress


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("maskloop").setLevel(logging.INFO)


@contextmanager
def progress_on_stderr() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    bar = display.add_task("", total=None, visible=False)

    def report(phase: str, done: int, total: int) -> None:
        if phase != display.tasks[0].description:
            display.reset(bar, description=phase, visible=True)
            if not console.is_terminal:
                print(phase, file=sys.stderr)
        display.update(bar, completed=done, total=total or None)

    with display:
        yield report
