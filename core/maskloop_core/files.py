"""Writing files so that a reader, or a kill, never meets half of one."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`, and rename the file or folder made there into place on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = target.with_name(f".partial-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield aside
        aside.replace(target)
    finally:
        if aside.is_dir():
            shutil.rmtree(aside)
        else:
            aside.unlink(missing_ok=True)


def write_atomically(target: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `target` in one step. Only its owner can read a private file."""
    with staged(target) as aside:
        aside.touch(mode=0o600 if private else 0o666)
        aside.write_bytes(content)
