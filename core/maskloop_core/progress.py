"""How long work reports on itself, without knowing whether a terminal or a web page is listening."""

from collections.abc import Callable

# Called with the phase in plain words, the steps done and the steps in all (0 if unknown).
Progress = Callable[[str, int, int], None]


def silent(phase: str, done: int, total: int) -> None:
    """Report nothing."""


def within(stage: str, progress: Progress) -> Progress:
    """Report each phase as a part of a longer stage."""
    return lambda phase, done, total: progress(f"{stage}: {phase}", done, total)


def with_duration(phase: str, seconds: float) -> str:
    """Add how long a phase will take, if that is a minute or more."""
    if seconds < 60:
        return phase
    return f"{phase}, about {f'{seconds / 60:.0f} min' if seconds < 7200 else f'{seconds / 3600:.0f} h'}"
