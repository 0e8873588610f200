"""Writing a run's model for other runtimes. A file takes its place only after it has agreed with PyTorch."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from maskloop_core.errors import MaskloopError
from maskloop_core.images import Pixels
from maskloop_core.progress import Progress, silent
from maskloop_models.runtimes import open_file
from maskloop_models.runtimes.openvino_conversion import convert_onnx
from maskloop_models.runtimes.openvino_int8 import quantise_convolutions
from maskloop_models.runtimes.openvino_model import OpenVinoRuntime
from maskloop_models.runtimes.pytorch import PyTorchRuntime
from maskloop_models.segmenters.framing import as_input
from maskloop_models.segmenters.run import DEPLOYED_FILES, Run
from maskloop_training.deployment import converters
from maskloop_training.deployment.parity import mask_agreement, output_error
from maskloop_training.records import read_samples

MAX_FLOAT32_ERROR = 2e-3
MIN_AGREEMENT = 0.9
_CHECKED_IMAGES = 8


@dataclass(frozen=True, slots=True)
class Deployed:
    path: Path
    runtime: str
    agreement: float  # of its masks with PyTorch's, in the precision that it runs in
    error: float | None  # of its outputs, if it can run in float32

    def __str__(self) -> str:
        error = "" if self.error is None else f", float32 outputs within {self.error:.0e}"
        return f"{self.path}: masks from {self.runtime} agree {self.agreement:.1%} with PyTorch's{error}"


def deploy(run: Run, file_format: str, progress: Progress = silent) -> Deployed:
    if file_format not in DEPLOYED_FILES:
        raise MaskloopError(f"There is no format {file_format!r}; choose one of {', '.join(DEPLOYED_FILES)}.")
    samples, target = read_samples(run.folder), run.deployed(file_format)
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        progress(f"Writing the {file_format} model", 0, 0)
        candidate = Path(folder, target.name)
        _convert(run, file_format, samples, candidate)
        progress("Checking it against PyTorch", 0, 0)
        deployed = _checked(run, file_format, samples[:: -(-len(samples) // _CHECKED_IMAGES)], candidate)
        # OpenVINO's weights are a second file, which must be in place before the one that predict looks for.
        for file in (candidate.with_suffix(".bin"), candidate):
            if file.exists():
                file.replace(target.with_name(file.name))
    return deployed


def _convert(run: Run, file_format: str, samples: Sequence[Pixels], path: Path) -> None:
    onnx_path = path.with_suffix(".onnx")
    converters.write_onnx(run, onnx_path, half=file_format in ("onnx-fp16", "tensorrt"))
    if file_format == "openvino":
        convert_onnx(onnx_path, path)
    elif file_format == "openvino-int8":
        convert_onnx(onnx_path, unquantised := path.with_stem("float32"))
        quantise_convolutions(unquantised, path, [as_input(sample) for sample in samples])
    elif file_format == "tensorrt":
        converters.write_tensorrt(onnx_path, path, run.config.imgsz)


def _checked(run: Run, file_format: str, images: Sequence[Pixels], path: Path) -> Deployed:
    reference, runtime = PyTorchRuntime(run.load_network()), open_file(path)
    error = None
    if file_format in ("onnx", "openvino"):
        exact = runtime if file_format == "onnx" else OpenVinoRuntime(path, precision="f32")
        error = output_error(reference, exact, images[0])
    agreement = mask_agreement(run.config, reference, runtime, images)
    deployed = Deployed(run.deployed(file_format), runtime.description, agreement, error)
    if not (agreement >= MIN_AGREEMENT and (error or 0) <= MAX_FLOAT32_ERROR):
        raise MaskloopError(f"Not writing {deployed}. That is too far apart; use another --format.")
    return deployed
