"""Switching off what our libraries report to their makers, for no longer than we use them.

| Library | Reads its opt-out |
|---|---|
| OpenVINO, and NNCF through it | on import, at each conversion, and before each event |
| ONNX Runtime | once, as it initialises, for the life of the process |
| Ultralytics | on import |
| huggingface_hub | on import, into a constant that each request consults |
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

OPT_OUTS = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


class _OptOut:
    """Blocks may overlap across threads: the first in sets the variables and the last out restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: dict[str, str] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = {name: os.environ[name] for name in OPT_OUTS if name in os.environ}
                os.environ.update(OPT_OUTS)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for name in OPT_OUTS:
                    os.environ.pop(name, None)
                os.environ.update(self._before)


without_telemetry = _OptOut()
_hub_lock = threading.RLock()


@contextmanager
def anonymous_hub() -> Iterator[None]:
    """Keep downloads from the Hugging Face hub, timm's included, from describing this machine."""
    from huggingface_hub import constants

    with _hub_lock:
        before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY = before
