"""Choosing a runtime and putting SAM2 together on it."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open

from maskloop_core.progress import Progress, silent
from maskloop_models.sam2.decoder import Decoder
from maskloop_models.sam2.encoder import Encoder
from maskloop_models.sam2.weights import DEFAULT_MODEL, find_weights


@dataclass(frozen=True, slots=True)
class Sam2:
    encoder: Encoder
    decoder: Decoder


def load_sam2(
    name_or_folder: str | Path = DEFAULT_MODEL,
    *,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress = silent,
) -> Sam2:
    from maskloop_models.sam2 import openvino_runtime as runtime

    weights = find_weights(name_or_folder, progress)
    folder, precision = runtime.converted(weights, progress), runtime.native_precision()
    with safe_open(weights.tensors, "numpy") as tensors:
        frequencies = tensors.get_tensor("prompt_encoder.shared_embedding.positional_embedding")
    return Sam2(
        Encoder(
            f"sam2-{weights.digest}-{precision}",
            runtime.OpenVinoGraph(folder / runtime.ENCODER_FILE, precision, threads),
        ),
        Decoder(runtime.OpenVinoGraph(folder / runtime.DECODER_FILE, precision, threads), frequencies),
    )
