"""Who gets the cores: clicks first, then what somebody awaits for seconds, and the worker last."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

_BEHIND_CLICKS, _LOWEST = 10, 19  # niceness


def threads_behind_clicks() -> ThreadPoolExecutor:
    """Only Linux gives each thread its own niceness. Elsewhere these are threads like any other."""
    return ThreadPoolExecutor(initializer=lambda: sys.platform == "linux" and os.nice(_BEHIND_CLICKS))


def take_lowest_priority() -> None:
    """Threads inherit it when they start, so this comes before any does."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or PyTorch's threads spin while one is held up
    if sys.platform == "win32":
        psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS)
    else:
        os.nice(_LOWEST)
