"""The detectors by name."""

from maskloop_core.errors import MaskloopError
from maskloop_models.detectors.head import HeadDetector
from maskloop_models.detectors.interface import Detector

DEFAULT = "default"


def build_detector(name: str) -> Detector:
    if name == DEFAULT:
        return HeadDetector()
    raise MaskloopError(f"There is no detector named {name!r}; choose default or yolo.")
