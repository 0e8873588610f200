"""What Ultralytics' `YOLO` class needs to run a deployed YOLO segmenter."""

import shutil
from pathlib import Path
from typing import Any

import yaml

from maskloop_core.files import staged
from maskloop_models.segmenters.framing import SIZE_STEP
from maskloop_models.segmenters.run import SegmenterConfig


def metadata(config: SegmenterConfig) -> dict[str, Any]:
    return {
        "task": "segment",
        "names": dict(enumerate(config.classes)),
        "imgsz": [config.imgsz] * 2,
        "stride": SIZE_STEP,
        "batch": 1,
        "channels": 3,
        # The graph takes any size, but told so, Ultralytics would use its own default of 640.
        "args": {"dynamic": False},
    }


def write_openvino_folder(config: SegmenterConfig, graph: Path) -> None:
    """Copy a graph into a folder of its own, by whose name alone Ultralytics knows the format."""
    target = graph.with_name(f"{graph.stem.replace('-', '_')}_openvino_model")
    with staged(target) as folder:
        folder.mkdir()
        for file in (graph, graph.with_suffix(".bin")):
            shutil.copyfile(file, folder / file.name)
        (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata(config)))
        shutil.rmtree(target, ignore_errors=True)
