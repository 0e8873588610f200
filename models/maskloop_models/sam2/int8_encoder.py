"""The encoder that a CPU runs: int8 layers and sparse attention, made without any of the user's images."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from transformers import Sam2Model

from maskloop_models.runtimes import Graph
from maskloop_models.runtimes.openvino_conversion import convert_traced, relative_error
from maskloop_models.runtimes.openvino_graph import OpenVinoGraph
from maskloop_models.runtimes.openvino_linear_int8 import quantise_linear_layers
from maskloop_models.runtimes.openvino_setup import native_precision
from maskloop_models.sam2.encoder_network import EncoderNetwork
from maskloop_models.sam2.manifest import ENCODER_FILE, INT8_ENCODER_FILE
from maskloop_models.sam2.records import INPUT_PX

_MAX_RELATIVE_ERROR = 0.2  # of any level's features; Meta's weights give about 0.1
_LEAVES = 6000


def convert_int8_encoder(model: Sam2Model, folder: Path) -> None:
    """Write it beside the exact encoder, unless these weights or this CPU make it stray from that one."""
    held_out, *examples = map(_dead_leaves, range(3))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        sparse, int8 = Path(scratch, ENCODER_FILE), Path(scratch, INT8_ENCODER_FILE)
        convert_traced(EncoderNetwork(model, sparse=True), [held_out], [list(held_out.shape)], sparse)
        quantise_linear_layers(sparse, int8, examples)
        found, expected = (_graph(file)(held_out) for file in (int8, folder / ENCODER_FILE))
        if all(error <= _MAX_RELATIVE_ERROR for error in map(relative_error, found, expected)):
            for file in (int8, int8.with_suffix(".bin")):
                file.rename(folder / file.name)


def _graph(file: Path) -> Graph:
    return OpenVinoGraph(file, native_precision(), None)


def _dead_leaves(seed: int) -> np.ndarray:
    """Paint ellipses over one another, with sizes by a power law, which gives a photograph's statistics."""
    rng = np.random.default_rng(seed)
    palette = rng.integers(0, 256, (6, 3))
    canvas = np.full((INPUT_PX, INPUT_PX, 3), palette[0], np.uint8)
    radii = np.sort(3 / np.sqrt(rng.uniform(1e-4, 1, _LEAVES)))[::-1]
    for radius in radii[np.argsort(np.arange(_LEAVES) + rng.normal(0, _LEAVES / 10, _LEAVES))]:
        colour = (rng.choice(palette) * rng.uniform(0.3, 1.2) + rng.normal(0, 15, 3)).clip(0, 255).tolist()
        centre = rng.integers(0, INPUT_PX, 2).tolist()
        axes = int(1.5 * radius), 1 + int(rng.uniform(0.2, 1.2) * radius)
        cv2.ellipse(canvas, centre, axes, rng.uniform(0, 180), 0, 360, colour, cv2.FILLED, cv2.LINE_AA)
    shading = sum(
        cv2.resize(rng.normal(0, 7, (side, side, 1)), canvas.shape[:2], interpolation=cv2.INTER_CUBIC)
        for side in (8, 32, 128, 512, INPUT_PX)
    )
    return (cv2.GaussianBlur(canvas, (0, 0), 0.8) + np.atleast_3d(shading)).clip(0, 255).astype(np.uint8)
