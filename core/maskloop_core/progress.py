"""How long work reports on itself, without knowing whether a terminal or a web page is listening."""

from collections.abc import Callable

# Called with the phase in plain words, the steps done and the steps in all (0 if unknown).
Progress = Callable[[str, int, int], None]


def silent(phase: str, done: int, total: int) -> None:
    """Report nothing."""
