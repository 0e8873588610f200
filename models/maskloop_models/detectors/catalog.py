"""The detectors by name: "default", "yolo", "yolo:TIMM_BACKBONE" or "yolo:WEIGHTS.pt".

Only building one imports torch.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from maskloop_core.errors import MaskloopError

if TYPE_CHECKING:
    from maskloop_models.detectors.interface import Detector

DEFAULT = "default"
DEFAULT_BACKBONE = "mobilenetv2_100.ra_in1k"


def check_detector(name: str) -> None:
    """Refuse at once a detector that could never train."""
    if name != DEFAULT:
        source = _yolo_source(name)
        from maskloop_models.detectors.yolo.bodies import build_body

        build_body(source, pretrained=False)


def weights_file(name: str) -> Path | None:
    """Return the user's own checkpoint, if the detector is built on one."""
    source = name.partition(":")[2]
    return Path(source).expanduser() if source.endswith(".pt") else None


def build_detector(name: str, device: str, weights: Path | None = None) -> Detector:
    """`weights` stands in for the checkpoint in the name."""
    if name == DEFAULT:
        from maskloop_models.detectors.head import HeadDetector

        return HeadDetector(device)
    source = weights or _yolo_source(name)
    from maskloop_models.detectors.yolo import YoloDetector

    return YoloDetector(source, device)


def _yolo_source(name: str) -> Path | str:
    kind, _, backbone = name.partition(":")
    if kind != "yolo":
        raise MaskloopError(
            f"{name!r} is no detector; choose default, yolo, yolo:TIMM_BACKBONE or yolo:WEIGHTS.pt."
        )
    return weights_file(name) or backbone or DEFAULT_BACKBONE
