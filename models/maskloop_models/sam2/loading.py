"""Putting SAM2 together on a device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path
from safetensors import safe_open

from maskloop_core.errors import MaskloopError
from maskloop_core.progress import Progress, silent
from maskloop_models.runtimes.devices import choose_device
from maskloop_models.sam2.child_process import make_in_child
from maskloop_models.sam2.converted import ConvertedNetworks
from maskloop_models.sam2.decoder import Decoder
from maskloop_models.sam2.encoder import INT8_MARK, Encoder
from maskloop_models.sam2.manifest import DECODER_TENSORS, read_manifest
from maskloop_models.weights import Weights, find_weights, short_digest

if TYPE_CHECKING:
    from maskloop_models.sam2.torch_networks import TorchNetworks

DEFAULT_MODEL = "facebook/sam2.1-hiera-tiny"


@dataclass(frozen=True, slots=True, eq=False)
class Sam2:
    """An encoder and a decoder. Neither remembers an image, and both may be called from any thread."""

    name: str  # what `load_sam2` takes to load it again
    device: str
    weights: Weights
    networks: ConvertedNetworks | TorchNetworks
    encoder: Encoder  # the int8 one, where there is one
    exact_encoder: Encoder
    decoder: Decoder

    def exact(self) -> Sam2:
        """Return SAM2 with the encoder that computes what Meta's does."""
        return replace(self, encoder=self.exact_encoder)

    def load_decoder(self, folder: Path | None) -> Decoder:
        """Load what `tune_decoder` made from these weights on any device, or else the stock decoder anew."""
        digest = ""
        if folder:
            if read_manifest(folder, self.weights) is None or not (folder / DECODER_TENSORS).is_file():
                raise MaskloopError(f"{folder} holds no decoder for these SAM2 weights; tune one again.")
            digest = short_digest(folder / DECODER_TENSORS)
        return replace(self.decoder, graph=self.networks.decoder(folder), folder=folder, digest=digest)


def load_sam2(
    name_or_folder: str | Path = DEFAULT_MODEL,
    *,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress = silent,
) -> Sam2:
    """Load any size of SAM2.1, from the hub, a copy of a hub folder, or a checkpoint of Meta's own code.

    The device "cpu" means OpenVINO, on `threads` threads or all cores. "cuda", "cuda:N", "mps" and
    "torch-cpu" mean PyTorch, and "auto" takes a GPU if there is one.
    """
    path, device = Path(name_or_folder).expanduser(), choose_device(device)
    if path.is_file() or path.suffix in {".pt", ".pth"}:
        path = _find_checkpoint(path)
        weights = find_weights(_rewritten(path, progress), progress)
    else:
        weights = find_weights(name_or_folder, progress)
    name = str(path.resolve() if path.exists() else name_or_folder)
    networks: ConvertedNetworks | TorchNetworks
    if device == "cpu":
        networks = ConvertedNetworks(weights, threads, progress)
    else:
        from maskloop_models.sam2 import torch_networks

        networks = torch_networks.TorchNetworks(weights, device)
    exact = Encoder(f"sam2.1-{weights.digest}-{networks.precision}", networks.encoder())
    int8 = networks.int8_encoder()
    encoder = Encoder(exact.key + INT8_MARK, int8) if int8 else exact
    with safe_open(weights.tensors, "numpy") as tensors:
        frequencies = tensors.get_tensor("prompt_encoder.shared_embedding.positional_embedding")
    decoder = Decoder(networks.decoder(), frequencies)
    return Sam2(name, device, weights, networks, encoder, exact, decoder)


def _find_checkpoint(path: Path) -> Path:
    for candidate in (path, "checkpoints" / path):  # the latter is where Label Studio's stock backend looks
        if candidate.is_file():
            return candidate
    raise MaskloopError(
        f"{path} does not exist; give its full path, or name the weights on the Hugging Face hub: "
        f"{_hub_name(path.stem)}."
    )


def _rewritten(checkpoint: Path, progress: Progress) -> Path:
    folder = user_cache_path("maskloop") / "sam2-checkpoints-v1" / short_digest(checkpoint)
    if not folder.is_dir():
        progress(f"Reading {checkpoint.name} (first run only)", 0, 0)
        make_in_child("maskloop_models.sam2.checkpoint", folder, [checkpoint])
    return folder


def _hub_name(checkpoint: str) -> str:
    """Checkpoints end in their size, as sam2.1_hiera_base_plus and sam2.1_b do."""
    initial = checkpoint.removesuffix("_plus").rpartition("_")[2][:1]
    size = {"s": "small", "b": "base-plus", "l": "large"}.get(initial, "tiny")
    return f"facebook/sam2.1-hiera-{size}"
