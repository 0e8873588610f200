"""DINOv2-small as a second encoder. SAM2's features say where things end; these say what they are."""

from pathlib import Path

import cv2
import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor, nn

from maskloop_core.files import staged
from maskloop_core.images import Pixels
from maskloop_core.progress import Progress, silent
from maskloop_models.openvino_setup import native_precision
from maskloop_models.sam2 import Features
from maskloop_models.sam2.openvino_runtime import OpenVinoGraph
from maskloop_models.sam2.records import GRID
from maskloop_models.sam2.weights import find_weights

MODEL = "facebook/dinov2-small"
CHANNELS = 384
PATCHES = 32  # along a side
_INPUT_PX = 14 * PATCHES
_GRAPH_FILE = "dinov2.xml"


class Dinov2:
    """Encodes an image, stretched to a square, as float16 "patches" (32, 32, 384) and "summary" (384,).

    DINOv2 was trained to overlook colour, so "colours" (64, 64, 3) adds each of SAM2's cells in CIELAB.
    """

    def __init__(self, progress: Progress = silent) -> None:
        weights, precision = find_weights(MODEL, progress), native_precision()
        folder = user_cache_path("maskloop") / "dinov2-v1" / weights.digest
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                progress("Converting DINOv2 for this CPU (first run only)", 0, 0)
                _convert(weights.folder, folder)
        self.key = f"dinov2-lab-{weights.digest}-{precision}"
        self._graph = OpenVinoGraph(folder / _GRAPH_FILE, precision, torch.get_num_threads())

    def encode(self, rgb: Pixels) -> Features:
        shrinks = min(rgb.shape[:2]) > _INPUT_PX
        square = cv2.resize(
            rgb, (_INPUT_PX,) * 2, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        )
        tokens = self._graph(square)[0].astype(np.float16)
        cells = cv2.resize(square, (GRID, GRID), interpolation=cv2.INTER_AREA) / np.float32(255)
        return {
            "patches": tokens[1:].reshape(PATCHES, PATCHES, CHANNELS),
            "summary": tokens[0],
            "colours": cv2.cvtColor(cells, cv2.COLOR_RGB2Lab).astype(np.float16),
        }


class _Network(nn.Module):
    """(448, 448, 3) uint8 to (1 + 1024, 384) tokens."""

    def __init__(self, source: Path) -> None:
        from transformers import Dinov2Model
        from transformers.utils import logging

        super().__init__()
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        self.model = Dinov2Model.from_pretrained(source)
        self.mean, self.std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255

    def forward(self, rgb: Tensor) -> tuple[Tensor]:
        image = ((rgb.float() - self.mean) / self.std).permute(2, 0, 1)
        return (self.model(image[None]).last_hidden_state[0],)


def _convert(source: Path, target: Path) -> None:
    from maskloop_models.sam2.conversion import convert_checked

    squares = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    rgb = squares.repeat(_INPUT_PX // 8, axis=0).repeat(_INPUT_PX // 8, axis=1)
    with staged(target) as folder:
        folder.mkdir()
        convert_checked(_Network(source), [rgb], [list(rgb.shape)], folder / _GRAPH_FILE)
