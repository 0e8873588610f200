"""PyTorch to ONNX, and ONNX to everything else."""

import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from maskloop_models.segmenters.framing import SMALLEST_SIDE
from maskloop_models.segmenters.run import CONFIG_FILE, Run
from maskloop_training.deployment.ultralytics_files import describe_onnx

OPSET = 17


class _InHalfPrecision(nn.Module):
    """Takes and returns float32. The blocks that need float32 return to it by themselves."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.half()

    def forward(self, images: Tensor) -> Any:
        outputs = self.network(images.half())
        return outputs.float() if isinstance(outputs, Tensor) else [output.float() for output in outputs]


def write_onnx(run: Run, path: Path, *, half: bool) -> None:
    """The batch, height and width stay free, and the run's config goes into the metadata."""
    network = run.load_network()
    axes = {"images": {0: "batch", 2: "height", 3: "width"}}
    if run.config.semantic:
        axes["logits"] = axes["images"]
    else:
        axes["detections"] = {0: "batch", 2: "anchors"}
        axes["prototypes"] = {0: "batch", 2: "mask_height", 3: "mask_width"}
    # The tracing exporter needs no further package, and takes a second where the newer one takes many.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _InHalfPrecision(network).eval() if half else network,
            (torch.zeros(1, 3, SMALLEST_SIDE, 2 * SMALLEST_SIDE),),
            path,
            input_names=["images"],
            output_names=list(axes)[1:],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"maskloop": (run.folder / CONFIG_FILE).read_text(encoding="utf-8")})
    if not run.config.semantic:
        describe_onnx(run.config, model)
    onnx.save(model, path)


def write_tensorrt(onnx_path: Path, path: Path, imgsz: int) -> None:
    from maskloop_models.runtimes.tensorrt_engine import build_engine

    path.write_bytes(build_engine(onnx_path, SMALLEST_SIDE, max(SMALLEST_SIDE, imgsz)))
