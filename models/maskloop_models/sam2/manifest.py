"""The file that ties a tuned decoder to the weights that it was derived from."""

import json
from pathlib import Path
from typing import Any

from maskloop_models.weights import Weights

# OpenVINO's graphs
ENCODER_FILE, INT8_ENCODER_FILE, DECODER_FILE = "encoder.xml", "encoder-int8.xml", "decoder.xml"
DECODER_TENSORS = "decoder.safetensors"  # of a tuned decoder
_MANIFEST, _VERSION = "sam2.json", 1


def write_manifest(folder: Path, weights: Weights) -> None:
    (folder / _MANIFEST).write_text(json.dumps({"version": _VERSION, "weights": weights.digest}))


def read_manifest(folder: Path, weights: Weights) -> dict[str, Any] | None:
    """Return None unless the folder was derived from these weights."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    ours = manifest.get("version") == _VERSION and manifest.get("weights") == weights.digest
    return manifest if ours else None
