"""The default detector: a small network on cached features, which learns in seconds on a CPU."""

from maskloop_models.detectors.head.detector import HeadDetector

__all__ = ["HeadDetector"]
