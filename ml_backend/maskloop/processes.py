"""Child processes that come back when they die, and that end when their parent does, however it ends."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

import psutil

from maskloop_core.errors import MaskloopError

log = logging.getLogger(__name__)

_SUPERVISED = "MASKLOOP_SUPERVISED"
_RESTART_DELAY_S = 2
_START_TIMEOUT_S = 1800  # a first start downloads and converts a model


class Service:
    """Runs `python -m ARGUMENTS` for the length of a `with` block."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        output: IO[bytes] | None = None,
        folder: Path | None = None,
    ) -> None:
        self.name = name
        self._command = [sys.executable, "-P", "-m", *arguments]  # -P: never import from the user's folder
        self._environment = {**os.environ, **environment, _SUPERVISED: "1"}
        self._output = output
        self._folder = folder
        self._stopping = threading.Event()
        self._swapping = threading.Lock()

    def __enter__(self) -> Self:
        self._process = self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._swapping:
            self._stopping.set()
        # Every file is replaced atomically and every job can be repeated, so nothing needs a gentle stop.
        with suppress(psutil.NoSuchProcess):
            if self._process.poll() is None:
                _kill_descendants(psutil.Process(self._process.pid))
        self._process.kill()
        self._process.communicate()

    def wait(self) -> int:
        return self._process.wait()

    def exit_status(self) -> int | None:
        return self._process.poll()

    def ports(self) -> set[int]:
        """Return the ports on which the process listens."""
        with suppress(psutil.NoSuchProcess):
            sockets = psutil.Process(self._process.pid).net_connections("tcp")
            return {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
        return set()

    def wait_until(self, is_ready: Callable[[], object], hint: str) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise MaskloopError(f"{self.name} did not start; {hint}.")
            time.sleep(0.1)

    def keep_alive(self) -> Self:
        """From now on, start the process again whenever it ends."""
        threading.Thread(target=self._restart_until_stopped, daemon=True).start()
        return self

    def _restart_until_stopped(self) -> None:
        while True:
            status = self._process.wait()
            self._stopping.wait(_RESTART_DELAY_S)
            with self._swapping:
                if self._stopping.is_set():
                    return
                log.warning("%s ended with status %d; starting it again.", self.name, status)
                self._process.communicate()
                self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self._command,
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.PIPE,  # never written; see end_with_parent
            stdout=self._output or sys.stderr,
            stderr=self._output,
        )


def end_with_parent() -> None:
    """In a Service's process: leave Ctrl-C to the parent, and exit as soon as the parent is gone."""
    if not os.environ.pop(_SUPERVISED, None):
        return

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
        _kill_descendants(psutil.Process())
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _kill_descendants(process: psutil.Process) -> None:
    for descendant in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
