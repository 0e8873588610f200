"""Finding a pretrained model's weights, on the Hugging Face hub or in a folder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from maskloop_core.errors import MaskloopError
from maskloop_core.progress import Progress
from maskloop_models.privacy import anonymous_hub

_CONFIG_FILE, TENSORS_FILE = "config.json", "model.safetensors"


@dataclass(frozen=True, slots=True)
class Weights:
    folder: Path
    digest: str  # of the tensors, so that a copy under another name shares every cache

    @property
    def tensors(self) -> Path:
        return self.folder / TENSORS_FILE


def find_weights(name_or_folder: str | Path, progress: Progress) -> Weights:
    """Locate the weights. The hub is asked only for those that are not on this machine yet."""
    folder = Path(name_or_folder).expanduser()
    if not folder.is_dir():
        folder = _from_hub(str(name_or_folder), progress)
    for name in (_CONFIG_FILE, TENSORS_FILE):
        if not (folder / name).is_file():
            raise MaskloopError(f"{folder} has no {name}; give a copy of the model's folder on the hub.")
    return Weights(folder, short_digest(folder / TENSORS_FILE))


def short_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the progress bars and warnings that transformers prints as it reads weights."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _from_hub(name: str, progress: Progress) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        for file in (_CONFIG_FILE, TENSORS_FILE):
            path = try_to_load_from_cache(name, file)
            if not isinstance(path, str):
                progress(f"Downloading {name}", 0, 0)
                with anonymous_hub():
                    path = hf_hub_download(name, file)
    except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
        raise MaskloopError(
            f"{name} is not a folder and cannot be downloaded ({type(error).__name__}); check the name and "
            f"the connection, or give a folder that holds {_CONFIG_FILE} and {TENSORS_FILE}."
        ) from error
    return Path(str(path)).parent
