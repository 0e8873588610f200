"""SAM2, the box detectors, the three segmenters and the runtimes that execute them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from maskloop_models.segmenters.catalog import build

if TYPE_CHECKING:
    from maskloop_models.segmenters.predictor import Predictor

__all__ = ["build", "load"]


def load(run: str | Path, runtime: str = "auto", threads: int | None = None, streams: int = 1) -> Predictor:
    """Open the folder that `maskloop train` wrote, by default on the fastest runtime present.

    With several `streams`, OpenVINO splits the cores between that many simultaneous calls: each is slower,
    but together they finish sooner.
    """
    from maskloop_models.segmenters.opening import open_runtime
    from maskloop_models.segmenters.predictor import Predictor
    from maskloop_models.segmenters.run import Run

    trained = Run.open(Path(run))
    return Predictor(trained.config, open_runtime(trained, runtime, threads, streams))
