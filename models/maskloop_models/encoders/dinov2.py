"""DINOv2-small as a second encoder. SAM2's features say where things end; these say what they are."""

from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from maskloop_core.files import staged
from maskloop_core.images import Pixels
from maskloop_core.progress import Progress, silent
from maskloop_models.encoders import DINOV2, Features
from maskloop_models.runtimes import Graph
from maskloop_models.runtimes.devices import torch_precision
from maskloop_models.runtimes.openvino_graph import OpenVinoGraph
from maskloop_models.runtimes.openvino_setup import native_precision
from maskloop_models.weights import Weights, find_weights

MODEL = "facebook/dinov2-small"
_GRAPH_FILE = "dinov2.xml"


class Dinov2:
    """Encodes an image as the levels of `DINOV2`.

    DINOv2 was trained to overlook colour, so "colours" adds each of SAM2's cells in CIELAB.
    """

    def __init__(self, device: str = "cpu", progress: Progress = silent) -> None:
        weights = find_weights(MODEL, progress)
        if device == "cpu":
            precision = native_precision()
            self._graph: Graph = OpenVinoGraph(_converted(weights, progress), precision, None)
        else:
            from maskloop_models.encoders.dinov2_network import Dinov2Network
            from maskloop_models.runtimes.pytorch import TorchGraph

            precision = torch_precision(device)
            self._graph = TorchGraph(Dinov2Network(weights.folder), device)
        self.digest = weights.digest
        self.key = f"dinov2-lab-{weights.digest}-{precision}"

    def encode(self, rgb: Pixels) -> Features:
        side, colour_grid = DINOV2.input_px, DINOV2.levels["colours"].grid
        shrinks = min(rgb.shape[:2]) > side
        square = cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
        tokens = self._graph(square)[0].astype(np.float16)
        cells = cv2.resize(square, (colour_grid,) * 2, interpolation=cv2.INTER_AREA) / np.float32(255)
        return {
            "patches": tokens[1:].reshape(DINOV2.levels["patches"].shape),
            "summary": tokens[0],
            "colours": cv2.cvtColor(cells, cv2.COLOR_RGB2Lab).astype(np.float16),
        }


def _converted(weights: Weights, progress: Progress) -> Path:
    folder = user_cache_path("maskloop") / "dinov2-v1" / weights.digest
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            progress("Converting DINOv2 for this CPU (first run only)", 0, 0)
            from maskloop_models.encoders.dinov2_network import convert

            with staged(folder) as aside:
                aside.mkdir()
                convert(weights.folder, aside / _GRAPH_FILE)
    return folder / _GRAPH_FILE
