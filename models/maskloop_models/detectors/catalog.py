"""The detectors by name: "default", "yolo", "yolo:TIMM_BACKBONE" or "yolo:WEIGHTS.pt"."""

from pathlib import Path

from maskloop_core.errors import MaskloopError
from maskloop_models.detectors.head import HeadDetector
from maskloop_models.detectors.interface import Detector

DEFAULT = "default"


def build_detector(name: str) -> Detector:
    if name == DEFAULT:
        return HeadDetector()
    kind, _, source = name.partition(":")
    if kind != "yolo":
        raise MaskloopError(
            f"{name!r} is no detector; choose default, yolo, yolo:TIMM_BACKBONE or yolo:WEIGHTS.pt."
        )
    from maskloop_models.detectors.yolo import YoloDetector
    from maskloop_models.detectors.yolo.bodies import DEFAULT_BACKBONE

    return YoloDetector(Path(source).expanduser() if source.endswith(".pt") else source or DEFAULT_BACKBONE)
