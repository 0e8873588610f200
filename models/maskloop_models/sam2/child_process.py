"""Making a cached folder in a child process, which keeps PyTorch and its gigabytes out of the server."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged


def make_in_child(module: str, target: Path, sources: Sequence[Path]) -> None:
    """Run a module that calls `serve_parent`, unless another process has made `target` meanwhile."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / "converting.lock"):
        for abandoned in target.parent.glob(".partial-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        if target.is_dir():
            return
        command, pipe = [sys.executable, "-P", "-m", module, *map(str, [target, *sources])], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
            assert child.stdout
            last_words = child.stdout.read().decode(errors="replace").strip().rpartition("\n")[2]
            if child.wait():
                cause = last_words or "It was killed; free some memory and try again."
                raise MaskloopError(f"Converting SAM2 failed. {cause}")


def serve_parent(fill: Callable[..., None]) -> None:
    """Call `fill` with an empty folder and the sources, and rename that folder to the target."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    target, *sources = map(Path, sys.argv[1:])
    try:
        with staged(target) as folder:
            folder.mkdir()
            fill(folder, *sources)
    except (MaskloopError, OSError) as error:
        sys.exit(str(error))


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds this pipe open and never writes
    os._exit(1)
