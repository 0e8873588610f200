"""The annotation paper's detector: a YOLO that learns from pixels. It takes minutes a round on a CPU."""

from maskloop_models.detectors.yolo.detector import YoloDetector

__all__ = ["YoloDetector"]
