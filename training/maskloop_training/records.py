"""What a run keeps about its training: the recipe, and which images it saw."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from maskloop_core.dataset import Sample
from maskloop_core.files import write_atomically
from maskloop_core.images import content_digest
from maskloop_training.recipe import Recipe

RECORD_FILE = "training.json"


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
        "recipe": asdict(recipe) | {"objective": recipe.objective.__name__},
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
