"""Putting a run on the runtime that was asked for, or on the fastest that it was deployed to."""

from importlib.util import find_spec

from maskloop_core.errors import MaskloopError
from maskloop_models.runtimes import Runtime, open_file
from maskloop_models.runtimes.devices import choose_device
from maskloop_models.segmenters.run import DEPLOYED_FILES, Run

RUNTIMES = ("pytorch", *DEPLOYED_FILES)


def open_runtime(run: Run, name: str = "auto", threads: int | None = None, streams: int = 1) -> Runtime:
    if name == "auto":
        name = _fastest(run)
    if name not in RUNTIMES:
        raise MaskloopError(f"There is no runtime {name!r}; choose auto or one of {', '.join(RUNTIMES)}.")
    if name == "pytorch":
        from maskloop_models.runtimes.pytorch import PyTorchRuntime

        return PyTorchRuntime(run.load_network().to(choose_device(allow_mps=False)))
    if not run.deployed(name).is_file():
        raise MaskloopError(f"{run.folder} has no {name} model; run `maskloop deploy RUN --format {name}`.")
    return open_file(run.deployed(name), threads, streams)


def _fastest(run: Run) -> str:
    if choose_device(allow_mps=False) == "cuda":
        return "tensorrt" if run.deployed("tensorrt").is_file() and find_spec("tensorrt") else "pytorch"
    on_cpu = ("openvino-int8", "openvino", "onnx")
    return next((name for name in on_cpu if run.deployed(name).is_file()), "pytorch")
