"""Whatever shows a user's images lies beside the run, never in it, so that sharing a model shares none."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from platformdirs import user_cache_path

from maskloop_core.images import Pixels, find_images, read_rgb
from maskloop_training.data.tiles import FittedTile

_SAMPLES = "samples"
_SAMPLE_COUNT = 48


def private_folder(run: Path) -> Path:
    """Return RUN.private, or a folder in the user's cache if that cannot be made, as beside a mount."""
    run = run.resolve()
    beside = run.with_name(f"{run.name}.private")
    if beside.is_dir() or os.access(run.parent, os.W_OK):
        return beside
    return user_cache_path("maskloop") / "runs" / hashlib.sha256(bytes(run)).hexdigest()[:12]


def samples_folder(run: Path) -> Path:
    """Samples that lie in the run itself, as version 0.1 left them, come first."""
    return run / _SAMPLES if (run / _SAMPLES).is_dir() else private_folder(run) / _SAMPLES


def write_samples(run: Path, tiles: Sequence[FittedTile]) -> None:
    """Keep some training tiles, on which deployment calibrates and checks a model without the dataset."""
    folder = private_folder(run) / _SAMPLES
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with_objects = [tile for tile in tiles if tile.instances]
    count = min(_SAMPLE_COUNT, len(with_objects))
    for index in range(count):
        pixels = with_objects[index * len(with_objects) // count].pixels()
        Image.fromarray(pixels).save(folder / f"{index:02}.jpg", quality=95)


def read_samples(run: Path) -> list[Pixels]:
    """Return none for a run that was copied without them."""
    folder = samples_folder(run)
    return [read_rgb(path) for path in find_images(folder)] if folder.is_dir() else []
