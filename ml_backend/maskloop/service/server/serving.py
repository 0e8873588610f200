"""Running the backend: it listens at once, and loads SAM2 meanwhile."""

import gc
import logging
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack

import uvicorn

from maskloop.processes import Service
from maskloop.service.context import Context
from maskloop.service.memory import give_back_freed_memory
from maskloop.service.server.app import create_app
from maskloop.service.server.backend import Backend
from maskloop.settings import Settings
from maskloop_core.errors import MaskloopError
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

_KEEP_ALIVE_S = 75  # longer than clients keep a connection, or one is closed just as they send on it
_SWITCH_INTERVAL_S = 0.0005  # a click gives up the interpreter at many NumPy calls, and waits this long for F
_OBJECTS_PER_COLLECTION = 100_000  # a request's polygons are thousands of short-lived lists


def keep_a_worker(settings: Settings, stack: ExitStack) -> None:
    if settings.label_studio_url and settings.label_studio_api_key:
        stack.enter_context(
            Service("The worker", ["maskloop", "worker"], settings.as_environment())
        ).keep_alive()
    else:
        log.warning("Nothing trains until LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY are set.")


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise MaskloopError(
            f"Cannot listen on {host}:{port} ({error}); pass another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer waits 40 ms for an ACK
    return listener


def run_backend(
    settings: Settings,
    listener: socket.socket,
    show_progress: Callable[[], AbstractContextManager[Progress]],
    *,
    with_worker: bool,
) -> None:
    """Answer until told to stop. If SAM2 cannot be loaded, stop and raise the reason."""
    give_back_freed_memory()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    backend, model_is_ready = Backend(Context(settings)), threading.Event()
    config = uvicorn.Config(
        create_app(backend, model_is_ready),
        log_level="warning",
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    failure: Future[None] = Future()

    def warm_up() -> None:
        try:
            with show_progress() as progress:
                backend.warm_up(progress)
            model_is_ready.set()
        except Exception as error:
            failure.set_exception(error)
            server.should_exit = True

    threading.Thread(target=warm_up, daemon=True).start()
    with ExitStack() as stack:
        if with_worker:
            keep_a_worker(settings, stack)
        server.run([listener])
    if failure.done():
        failure.result()
