"""What a run left out or had to decide, so that nothing happens to a label in silence."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_EXAMPLES = 3


class Notes:
    """Remarks, each with the images or objects that it applies to."""

    def __init__(self) -> None:
        self.subjects: dict[str, list[str]] = {}

    def add(self, remark: str, subject: object) -> None:
        self.subjects.setdefault(remark, []).append(str(subject))

    def left_out(self, reason: str, subject: object) -> None:
        self.add(f"Left out, {reason}", subject)

    def summary(self) -> list[str]:
        """Return a line for each remark, with a count and a few examples."""
        return [
            f"{remark} ({len(subjects)}): {'; '.join(subjects[:_EXAMPLES])}"
            + ("; ..." if len(subjects) > _EXAMPLES else "")
            for remark, subjects in self.subjects.items()
        ]

    def sentences(self) -> list[str]:
        return [f"{line.rstrip('.')}." for line in self.summary()]


@contextmanager
def collected_or_logged(notes: Notes | None) -> Iterator[Notes]:
    """Yield the caller's notes or, if it keeps none, notes that end as warnings in the log."""
    yield (kept := notes or Notes())
    if notes is None:
        for line in kept.summary():
            logging.getLogger(__name__).warning("%s", line)
