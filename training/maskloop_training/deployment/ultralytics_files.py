"""What Ultralytics' `YOLO` class needs to run a deployed YOLO segmenter."""

import shutil
from pathlib import Path
from typing import Any

import onnx
import yaml

from maskloop_core.files import staged
from maskloop_models.runtimes.openvino_conversion import fix_input_shape
from maskloop_models.segmenters.framing import SIZE_STEP
from maskloop_models.segmenters.run import SegmenterConfig


def describe_onnx(config: SegmenterConfig, model: onnx.ModelProto) -> None:
    for key, value in _metadata(config).items():
        model.metadata_props.add(key=key, value=str(value))
    # The batch stays free. If it had a name here, Ultralytics would pass over `imgsz` for its own 640.
    model.graph.output[0].type.tensor_type.shape.dim[0].Clear()


def write_openvino_folder(config: SegmenterConfig, graph: Path) -> None:
    """Copy a graph into a folder of its own, by whose name alone Ultralytics knows the format.

    Its size is fixed, since OpenVINO cannot compile the int8 graph for a free one.
    """
    target = graph.with_name(f"{graph.stem.replace('-', '_')}_openvino_model")
    with staged(target) as folder:
        folder.mkdir()
        fix_input_shape(graph, folder / graph.name, [1, 3, config.imgsz, config.imgsz])
        (folder / "metadata.yaml").write_text(yaml.safe_dump(_metadata(config)))
        shutil.rmtree(target, ignore_errors=True)


def _metadata(config: SegmenterConfig) -> dict[str, Any]:
    return {
        "task": "segment",
        "names": dict(enumerate(config.classes)),
        "imgsz": [config.imgsz] * 2,
        "stride": SIZE_STEP,
        "batch": 1,
        "channels": 3,
    }
