"""Showing how a training goes: a progress bar, a line now and then, and the curves on disk."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from maskloop_core.progress import Progress
from maskloop_core.reports.tables import write_table
from maskloop_training.plots import plot_history
from maskloop_training.trainer import Update


@dataclass(slots=True)
class Monitor:
    folder: Path
    epochs: int
    progress: Progress
    say: Callable[[str], None]
    _first: tuple[float, int] | None = None  # a time and a step, which is not 0 after resuming

    def __call__(self, update: Update) -> None:
        self.progress("Training", update.step, update.steps)
        self._first = started, first_step = self._first or (time.monotonic(), update.step)
        if not (history := update.history):
            return
        latest = history[-1]
        write_table(
            self.folder / "history.csv", list(latest), ([row.get(c) for c in latest] for row in history)
        )
        plot_history(history, self.folder / "curves.png")
        figures = ", ".join(f"{name} {value:.3f}" for name, value in latest.items() if name != "epoch")
        step_s = (time.monotonic() - started) / max(1, update.step - first_step)
        left = timedelta(seconds=round(step_s * (update.steps - update.step)))
        self.say(f"Epoch {len(history)}/{self.epochs}: {figures}; {left} left")
