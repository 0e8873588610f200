"""The one door to OpenVINO's CPU device.

On Linux each `openvino.Core` swaps in a signal stack of its own, and puts the previous one back when it is
freed (`SigAltStackSetup` in the CPU plugin). Two that are freed out of order leave the thread with an
unmapped stack, and the next handled signal kills the process. So there is one Core, which is never freed.
"""

import platform
from functools import cache

from maskloop_models.privacy import without_telemetry

with without_telemetry:
    import openvino

RELEASE = openvino.__version__.partition("-")[0]
CORE = openvino.Core()  # noqa: TID251


@cache
def native_precision() -> str:
    """Choose bf16 where the CPU computes in it. On Arm OpenVINO would choose float16, with less range."""
    return "bf16" if "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"


def has_fast_int8() -> bool:
    """On Arm, OpenVINO computes most int8 layers in floating point."""
    return platform.machine() in ("x86_64", "AMD64")


def cpu_config(precision: str, threads: int | None) -> dict[str, object]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads or 0,
        "ENABLE_CPU_PINNING": False,  # the server and the worker share the cores
    }
