"""Keeping a process that runs for weeks at the size of what it holds."""

import ctypes
import platform
import threading
import time

_TRIM_EVERY_S = 2
_M_ARENA_MAX, _ARENAS = -8, 2


def give_back_freed_memory() -> None:
    """By default glibc keeps, for each thread, the most that it has ever needed."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, _ARENAS)

    def keep_trimming() -> None:
        while True:
            time.sleep(_TRIM_EVERY_S)
            libc.malloc_trim(0)

    threading.Thread(target=keep_trimming, daemon=True).start()
