"""A trained run's folder. `model.json` and `model.safetensors` are the model; the rest derives from them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from maskloop_core.errors import MaskloopError
from maskloop_core.files import write_atomically
from maskloop_core.tiling import Tiling
from maskloop_models.segmenters.catalog import build, find_architecture

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 1
CONFIG_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
CALIBRATION_FOLDER = "calibration"  # the int8 model, ready to be deployed without any image
DEPLOYED_FILES = {
    "onnx": "model.onnx",
    "onnx-fp16": "model-fp16.onnx",
    "openvino": "model.xml",
    "openvino-int8": "model-int8.xml",
    "tensorrt": "model.engine",
}


@dataclass(frozen=True, slots=True)
class SegmenterConfig:
    """Everything but the weights that prediction needs."""

    model: str
    variant: str
    classes: tuple[str, ...]  # without the background
    imgsz: int  # the longer side of what the network is shown
    tiling: Tiling
    min_score: float

    @property
    def semantic(self) -> bool:
        return find_architecture(self.model, self.variant).semantic

    def build_network(self) -> nn.Module:
        return build(self.model, len(self.classes) + self.semantic, self.variant)


@dataclass(frozen=True, slots=True)
class Run:
    folder: Path
    config: SegmenterConfig

    @classmethod
    def open(cls, folder: Path) -> Run:
        path = folder / CONFIG_FILE
        if not path.is_file():
            raise MaskloopError(
                f"{folder} has no {CONFIG_FILE}; give the folder of a finished `maskloop train`. "
                "An interrupted training goes on when its command is repeated."
            )
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != FORMAT_VERSION:
                raise MaskloopError(f"{path} has format version {stored['version']}; upgrade maskloop.")
            find_architecture(stored["model"], stored["variant"])
            config = SegmenterConfig(
                stored["model"],
                stored["variant"],
                tuple(stored["classes"]),
                int(stored["imgsz"]),
                Tiling.from_json(stored["tiling"]),
                float(stored["min_score"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise MaskloopError(f"{path} does not describe a maskloop model ({error!r}).") from error
        return cls(folder, config)

    def deployed(self, file_format: str) -> Path:
        return self.folder / "deploy" / DEPLOYED_FILES[file_format]

    def save(self, network: nn.Module) -> None:
        """Write the config last: it marks the run as finished."""
        from safetensors.torch import save

        tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
        write_atomically(self.folder / WEIGHTS_FILE, save(tensors))
        stored = {"version": FORMAT_VERSION, **asdict(self.config), "tiling": self.config.tiling.to_json()}
        write_atomically(self.folder / CONFIG_FILE, json.dumps(stored, indent=2, ensure_ascii=False).encode())

    def load_network(self) -> nn.Module:
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        network, path = self.config.build_network(), self.folder / WEIGHTS_FILE
        try:
            network.load_state_dict(load_file(path))
        except (RuntimeError, SafetensorError) as error:
            raise MaskloopError(
                f"{path} is damaged or does not match {CONFIG_FILE}; copy both again."
            ) from error
        return network.eval()
