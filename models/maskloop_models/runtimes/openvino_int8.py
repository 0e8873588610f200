"""Quantising a convolutional network to int8, on examples of its input."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

import numpy as np

from maskloop_models.privacy import without_telemetry
from maskloop_models.runtimes.openvino_setup import openvino


def quantise_convolutions(onnx_file: Path, target: Path, examples: Sequence[np.ndarray]) -> None:
    """Gates, sampling grids, spectra and box arithmetic need their precision, and keep it."""
    with _quiet_nncf() as nncf:
        quantised = nncf.quantize(
            openvino.convert_model(onnx_file),
            nncf.Dataset(examples),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(examples),
            ignored_scope=nncf.IgnoredScope(
                types=["Add", "Divide", "MatMul", "Multiply", "MVN", "Subtract"],
                patterns=[".*/dfl/.*"],
                validate=False,
            ),
        )
    openvino.save_model(quantised, target, compress_to_fp16=False)


@contextmanager
def _quiet_nncf() -> Iterator[ModuleType]:
    """Import NNCF, which takes seconds, and keep it silent. It has no switch for its progress bars."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF makes it look for CUDA
    with without_telemetry, redirect_stdout(io.StringIO()):
        import nncf

        nncf.set_log_level(logging.ERROR)
        yield nncf
