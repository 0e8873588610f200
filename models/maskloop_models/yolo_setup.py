"""The one door to Ultralytics: its layers and losses, imported offline and without their side effects.

Importing Ultralytics probes DNS, writes a settings file in the user's home, and changes the whole process:
OpenMP and OpenCV drop to one thread, warnings are hidden, and `PIL.Image.open` is replaced by a version that
tries to install a package when it meets a damaged file. All of that is prevented or put back here.

Its downloads, analytics, experiment loggers and Platform client hang off its `YOLO` class, trainers and
dataset checks, none of which maskloop uses.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import platformdirs
import torch
from PIL import Image

from maskloop_core.errors import MaskloopError
from maskloop_models.privacy import without_telemetry

__all__ = [
    "C2PSA",
    "SPPF",
    "C2f",
    "C3k2",
    "Concat",
    "Conv",
    "Detect",
    "Segment",
    "initialize_weights",
    "make_anchors",
    "read_checkpoint",
    "v8DetectionLoss",
    "v8SegmentationLoss",
]


@contextmanager
def _contained() -> Iterator[None]:
    environment, opencv_threads = dict(os.environ), cv2.getNumThreads()
    patched = Image.open, torch.save
    os.environ.update(
        YOLO_CONFIG_DIR=str(platformdirs.user_cache_path("maskloop")),
        YOLO_VERBOSE="false",  # its logger writes to stdout
    )
    try:
        with np.printoptions(), warnings.catch_warnings():
            yield
    finally:
        Image.open, torch.save = patched
        cv2.setNumThreads(opencv_threads)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


with without_telemetry, _contained():
    from ultralytics.nn.modules import C2PSA, SPPF, C2f, C3k2, Concat, Conv, Detect, Segment
    from ultralytics.nn.tasks import torch_safe_load
    from ultralytics.utils.loss import v8DetectionLoss, v8SegmentationLoss
    from ultralytics.utils.tal import make_anchors
    from ultralytics.utils.torch_utils import initialize_weights


def read_checkpoint(path: Path) -> Any:
    """Return the model in a checkpoint, in float32. Only Ultralytics' and PyTorch's layers are unpickled."""
    if not path.is_file():  # or else Ultralytics would look for it online
        raise MaskloopError(f"{path} does not exist; name a file of Ultralytics weights.")
    try:
        checkpoint, _ = torch_safe_load(path.resolve(), safe_only=True)
        return (checkpoint.get("ema") or checkpoint["model"]).float()
    except Exception as error:  # the loader passes on whatever unpickling raises
        raise MaskloopError(
            f"{path} is not an Ultralytics checkpoint ({type(error).__name__}); name one like yolo11n-seg.pt."
        ) from error
