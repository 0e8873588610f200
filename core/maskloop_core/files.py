"""Writing files so that a reader, or a kill, never meets half of one."""

import os
import re
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_MACHINE = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_OWNER = re.compile(rf"\.partial-{_MACHINE}-(\d+)-")
_ABANDONED_S = 24 * 3600  # for what another machine or an earlier release began


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`, and rename the file or folder made there into place on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = partial_path(target)
    try:
        yield aside
        aside.replace(target)
    finally:
        _remove(aside)
    if target.is_dir():  # a file is too small, and its folder may be too large, to look each time
        remove_leftovers(target.parent)


def partial_path(target: Path) -> Path:
    """Name a file or folder beside `target` that `remove_leftovers` takes once this process has ended."""
    return target.with_name(f".partial-{_MACHINE}-{os.getpid()}-{uuid.uuid4().hex[:8]}{target.suffix}")


def remove_leftovers(folder: Path, *, recursive: bool = False) -> None:
    """Delete what killed processes were writing."""
    for path in list(folder.glob("**/.partial-*" if recursive else ".partial-*")):
        with suppress(OSError):
            if owner := _OWNER.match(path.name):
                is_abandoned = not psutil.pid_exists(int(owner[1]))
            else:
                is_ours = re.match(r"\.partial-[0-9a-f]{8}", path.name) is not None
                is_abandoned = is_ours and time.time() - path.stat().st_mtime > _ABANDONED_S
            if is_abandoned:
                _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_atomically(target: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `target` in one step. Only its owner can read a private file."""
    with staged(target) as aside:
        aside.touch(mode=0o600 if private else 0o666)
        aside.write_bytes(content)


@contextmanager
def marking(marker: Path) -> Iterator[None]:
    """Keep an empty file for the length of a block. It is left behind only if the process is killed."""
    try:
        marker.touch()
        yield
    finally:
        marker.unlink(missing_ok=True)
