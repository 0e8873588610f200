"""Finding SAM2.1's weights, on the hub or in a folder."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskloop_core.errors import MaskloopError
from maskloop_core.progress import Progress

DEFAULT_MODEL = "facebook/sam2.1-hiera-tiny"
_CONFIG, _TENSORS = "config.json", "model.safetensors"
DECODER_TENSORS = "decoder.safetensors"  # of a tuned decoder
_MANIFEST, _MANIFEST_VERSION = "sam2.json", 1


@dataclass(frozen=True, slots=True)
class Weights:
    folder: Path
    digest: str  # of the tensors, so that a copy under another name shares every cache

    @property
    def tensors(self) -> Path:
        return self.folder / _TENSORS

    def write_manifest(self, folder: Path, **facts: object) -> None:
        """Record that what a folder holds was derived from these weights."""
        manifest = {"version": _MANIFEST_VERSION, "weights": self.digest, **facts}
        (folder / _MANIFEST).write_text(json.dumps(manifest))

    def read_manifest(self, folder: Path) -> dict[str, Any] | None:
        """Return None unless the folder was derived from these weights."""
        try:
            manifest = json.loads((folder / _MANIFEST).read_bytes())
        except (OSError, ValueError):
            return None
        ours = manifest.get("version") == _MANIFEST_VERSION and manifest.get("weights") == self.digest
        return manifest if ours else None


def find_weights(name_or_folder: str | Path, progress: Progress) -> Weights:
    """Locate the weights. The hub is asked only for those that are not on this machine yet."""
    folder = Path(name_or_folder).expanduser()
    if folder.suffix in {".pt", ".pth"}:
        raise MaskloopError(
            f"{folder.name} is a checkpoint for Meta's own code, which maskloop does not load; "
            f"name the same weights on the Hugging Face hub: {_hub_name(folder.stem)}."
        )
    if not folder.is_dir():
        folder = _from_hub(str(name_or_folder), progress)
    for name in (_CONFIG, _TENSORS):
        if not (folder / name).is_file():
            raise MaskloopError(
                f"{folder} has no {name}; give a copy of a hub model such as {DEFAULT_MODEL}."
            )
    with (folder / _TENSORS).open("rb") as tensors:
        return Weights(folder, hashlib.file_digest(tensors, "sha256").hexdigest()[:12])


def _hub_name(checkpoint: str) -> str:
    """Checkpoints end in their size, as sam2.1_hiera_base_plus and sam2.1_b do."""
    initial = checkpoint.removesuffix("_plus").rpartition("_")[2][:1]
    size = {"s": "small", "b": "base-plus", "l": "large"}.get(initial, "tiny")
    return f"facebook/sam2.1-hiera-{size}"


def _from_hub(name: str, progress: Progress) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        for file in (_CONFIG, _TENSORS):
            path = try_to_load_from_cache(name, file)
            if not isinstance(path, str):
                progress(f"Downloading {name}", 0, 0)
                path = hf_hub_download(name, file)
    except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
        raise MaskloopError(
            f"{name} is not a folder and cannot be downloaded ({type(error).__name__}); check the name and "
            f"the connection, or give a folder that holds {_CONFIG} and {_TENSORS}."
        ) from error
    return Path(str(path)).parent
