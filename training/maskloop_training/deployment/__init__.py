"""Writing a run's model for other runtimes. A file takes its place only after it has agreed with PyTorch."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from maskloop_core.errors import MaskloopError
from maskloop_core.images import Pixels
from maskloop_core.progress import Progress, silent
from maskloop_models.runtimes import open_file
from maskloop_models.runtimes.openvino_conversion import convert_onnx, patchwork
from maskloop_models.runtimes.openvino_int8 import quantise_convolutions
from maskloop_models.runtimes.openvino_model import OpenVinoRuntime
from maskloop_models.runtimes.pytorch import PyTorchRuntime
from maskloop_models.segmenters.framing import as_input
from maskloop_models.segmenters.run import CALIBRATION_FOLDER, DEPLOYED_FILES, Run
from maskloop_training.deployment import converters
from maskloop_training.deployment.parity import mask_agreement, output_drift, output_error
from maskloop_training.deployment.ultralytics_files import write_openvino_folder
from maskloop_training.private import read_samples, samples_folder

MAX_FLOAT32_ERROR = 2e-3
MIN_AGREEMENT = 0.9
MAX_DRIFT = 0.05
_INT8 = "openvino-int8"
_CHECKED_IMAGES = 8


@dataclass(frozen=True, slots=True)
class Deployed:
    path: Path
    runtime: str
    agreement: float | None  # of its masks with PyTorch's as it will run, if training images are at hand
    drift: float  # of its outputs on a test pattern, as it will run
    error: float | None  # of its outputs, if it can run in float32

    def __str__(self) -> str:
        error = "" if self.error is None else f", float32 outputs within {self.error:.0e}"
        if self.agreement is None:
            return f"{self.path}: {self.runtime} is {self.drift:.1%} from PyTorch on a test pattern{error}"
        return f"{self.path}: masks from {self.runtime} agree {self.agreement:.1%} with PyTorch's{error}"


def deploy(run: Run, file_format: str, progress: Progress = silent) -> Deployed:
    if file_format not in DEPLOYED_FILES:
        raise MaskloopError(f"There is no format {file_format!r}; choose one of {', '.join(DEPLOYED_FILES)}.")
    progress(f"Writing the {file_format} model", 0, 0)
    deployed = _write(run, file_format, run.deployed(file_format))
    if deployed.path.suffix == ".xml" and not run.config.semantic:
        write_openvino_folder(run.config, deployed.path)
    return deployed


def calibrate(run: Run, progress: Progress = silent) -> None:
    """Keep an int8 model ready in the run, so that deploying one later needs none of the training images."""
    progress("Calibrating for int8", 0, 0)
    _write(run, _INT8, _calibrated(run))


def _calibrated(run: Run) -> Path:
    return run.folder / CALIBRATION_FOLDER / DEPLOYED_FILES[_INT8]


def _write(run: Run, file_format: str, target: Path) -> Deployed:
    samples = read_samples(run.folder)
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        candidate = Path(folder, target.name)
        if file_format == _INT8 and _calibrated(run).is_file():
            shutil.copytree(_calibrated(run).parent, folder, dirs_exist_ok=True)
        else:
            _convert(run, file_format, samples, candidate)
        deployed = _measured(run, file_format, samples, candidate)
        if not _agrees(deployed, file_format):
            raise MaskloopError(f"Not writing {deployed}. That is too far apart; use another --format.")
        # OpenVINO's weights are a second file, which must be in place before the one that predict looks for.
        for file in (candidate.with_suffix(".bin"), candidate):
            if file.exists():
                file.replace(target.with_name(file.name))
    return deployed


def _convert(run: Run, file_format: str, samples: Sequence[Pixels], path: Path) -> None:
    if file_format == _INT8 and not samples:
        raise MaskloopError(
            f"{run.folder} lacks its {CALIBRATION_FOLDER}/ folder; copy it from where the run was trained, "
            f"or put a few training images in {samples_folder(run.folder)}."
        )
    onnx_path = path.with_suffix(".onnx")
    converters.write_onnx(run, onnx_path, half=file_format in ("onnx-fp16", "tensorrt"))
    if file_format == "openvino":
        convert_onnx(onnx_path, path)
    elif file_format == _INT8:
        quantise_convolutions(onnx_path, path, [as_input(sample) for sample in samples])
    elif file_format == "tensorrt":
        converters.write_tensorrt(onnx_path, path, run.config.imgsz)


def _agrees(deployed: Deployed, file_format: str) -> bool:
    if deployed.agreement is not None:
        near = deployed.agreement >= MIN_AGREEMENT
    else:
        # A pattern lies outside a model's ranges, where int8 and bf16 drift more than on images. So it judges
        # only a file that has no better check: int8 agreed when it was calibrated, and float32 is exact.
        near = file_format == _INT8 or deployed.error is not None or deployed.drift <= MAX_DRIFT
    return near and (deployed.error or 0) <= MAX_FLOAT32_ERROR


def _measured(run: Run, file_format: str, samples: Sequence[Pixels], path: Path) -> Deployed:
    reference, runtime = PyTorchRuntime(run.load_network()), open_file(path)
    pattern, agreement, error = patchwork(run.config.imgsz), None, None
    if file_format in ("onnx", "openvino"):
        exact = runtime if file_format == "onnx" else OpenVinoRuntime(path, precision="f32")
        error = output_error(reference, exact, samples[0] if samples else pattern)
    if samples:
        some = samples[:: -(-len(samples) // _CHECKED_IMAGES)]
        agreement = mask_agreement(run.config, reference, runtime, some)
    drift = output_drift(reference, runtime, pattern)
    return Deployed(run.deployed(file_format), runtime.description, agreement, drift, error)
