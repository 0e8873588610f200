"""Choosing loopback ports for servers that take seconds to bind them."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from maskloop_core.errors import MaskloopError

_PORTS_TRIED = 200


@contextmanager
def reserve_port(preferred: int) -> Iterator[int]:
    """Yield the first free port from `preferred` on, and keep any other maskloop from choosing it too."""
    for port in range(preferred, preferred + _PORTS_TRIED):
        with ExitStack() as reservation:
            try:
                reservation.enter_context(
                    FileLock(user_cache_path("maskloop") / "ports" / str(port), blocking=False)
                )
                socket.create_server(("127.0.0.1", port)).close()
            except (Timeout, OSError):
                continue
            yield port
            return
    raise MaskloopError(f"No port from {preferred} to {port} is free on 127.0.0.1; close some programs.")
