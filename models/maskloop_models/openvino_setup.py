"""The one door to OpenVINO's CPU device, and to its quantiser.

On Linux each `openvino.Core` swaps in a signal stack of its own, and puts the previous one back when it is
freed (`SigAltStackSetup` in the CPU plugin). Two that are freed out of order leave the thread with an
unmapped stack, and the next handled signal kills the process. So there is one Core, which is never freed.
"""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from types import ModuleType

import openvino

CORE = openvino.Core()  # noqa: TID251


@cache
def native_precision() -> str:
    """Choose bf16 where the CPU computes in it. On Arm OpenVINO would choose float16, with less range."""
    return "bf16" if "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"


def cpu_config(precision: str, threads: int | None) -> dict[str, object]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads or 0,
        "ENABLE_CPU_PINNING": False,  # the server and the worker share the cores
    }


@contextmanager
def quiet_nncf() -> Iterator[ModuleType]:
    """Import NNCF, which takes seconds, and keep it silent. It has no switch for its progress bars."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF makes it look for CUDA
    import nncf

    nncf.set_log_level(logging.ERROR)
    with redirect_stdout(io.StringIO()):
        yield nncf
