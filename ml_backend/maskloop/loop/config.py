"""The folder of a model that the loop has trained."""

import hashlib

from pydantic import ConfigDict

from maskloop.embeddings.encoders import EncoderRecord
from maskloop.records import Record
from maskloop_core.tiling import Tiling

CONFIG_FILE = "maskloop-model.json"
DETECTOR_FILE = "detector.safetensors"
DECODER_FOLDER = "decoder"  # only if it is tuned
YOLO_FILE = "yolo.pt"  # only if the detector is built on the user's checkpoint


class ModelConfig(Record):
    """All the parts that were validated together, the tensors by their digests."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    sam2: str  # the name by which its weights are found
    encoders: dict[str, EncoderRecord]
    detector: str
    detector_classes: tuple[str, ...]  # those that it has been shown, in the order of its outputs
    detector_sha256: str
    decoder: str  # empty for the stock one
    tiling: Tiling
    threshold: float

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]
