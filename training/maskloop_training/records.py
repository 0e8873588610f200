"""What a run keeps about its training: the recipe, which images it saw, and a few of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image

from maskloop_core.dataset import Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.files import write_atomically
from maskloop_core.images import Pixels, content_digest, find_images, read_rgb
from maskloop_training.data.tiles import FittedTile
from maskloop_training.recipe import Recipe

RECORD_FILE, SAMPLES_FOLDER = "training.json", "samples"
SAMPLE_COUNT = 48


def write_record(
    folder: Path,
    settings: Mapping[str, Any],
    recipe: Recipe,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    parent: Path | None,
) -> None:
    record = {
        "version": 1,
        "settings": settings,
        "recipe": asdict(recipe),
        "training_images": {sample.name: content_digest(sample.path, sample.bands) for sample in training},
        "validation_images": {
            sample.name: content_digest(sample.path, sample.bands) for sample in validation
        },
        "parents_training_images": sorted(digests_trained_on(parent)) if parent else [],
    }
    write_atomically(folder / RECORD_FILE, json.dumps(record, indent=2, default=str).encode())


def digests_trained_on(folder: Path) -> set[str]:
    path = folder / RECORD_FILE
    if not path.is_file():
        return set()
    record = json.loads(path.read_bytes())
    return {*record["training_images"].values(), *record.get("parents_training_images", ())}


def write_samples(folder: Path, tiles: Sequence[FittedTile]) -> None:
    """Keep some training tiles, so that deployment can calibrate and check a model without the dataset."""
    (folder / SAMPLES_FOLDER).mkdir(exist_ok=True)
    with_objects = [tile for tile in tiles if tile.instances]
    count = min(SAMPLE_COUNT, len(with_objects))
    for index in range(count):
        pixels = with_objects[index * len(with_objects) // count].pixels()
        Image.fromarray(pixels).save(folder / SAMPLES_FOLDER / f"{index:02}.jpg", quality=95)


def read_samples(folder: Path) -> list[Pixels]:
    paths = find_images(folder / SAMPLES_FOLDER) if (folder / SAMPLES_FOLDER).is_dir() else []
    if not paths:
        raise MaskloopError(
            f"{folder} lacks its {SAMPLES_FOLDER}/ folder, which a deployed model is checked on; "
            "copy it from where the run was trained, or put a few training images there."
        )
    return [read_rgb(path) for path in paths]
