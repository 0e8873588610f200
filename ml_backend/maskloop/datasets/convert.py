"""One dataset format into another."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from maskloop.datasets.publish import Ledger, PublishOptions, publish
from maskloop_core.dataset import Dataset
from maskloop_core.formats import ReadingOptions, read_dataset
from maskloop_core.formats.manifest import load_manifest
from maskloop_core.formats.writing import check_destination
from maskloop_core.geo.viewable import viewable_samples
from maskloop_core.images import MAX_IMAGE_PIXELS
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent


def convert_dataset(
    source: Path,
    format: str,
    out: Path,
    options: PublishOptions,
    *,
    notes: Notes,
    progress: Progress = silent,
    **reading: Unpack[ReadingOptions],
) -> Dataset:
    """Rewrite a dataset. If `out` holds an earlier conversion of it, that one's ids and splits hold."""
    check_destination(format, out)
    dataset = read_dataset(
        source, with_predictions=options.model_labels, notes=notes, progress=progress, **reading
    )
    with tempfile.TemporaryDirectory(prefix="maskloop-") as tiles:
        samples = []
        for sample in dataset.samples:
            if math.prod(sample.size_hw) > MAX_IMAGE_PIXELS:
                notes.add("Cut into tiles, being too large for one image", sample.name)
                samples += viewable_samples(sample, Path(tiles), progress)
            else:
                samples.append(sample)
        keys = {sample.name: Path(sample.name).stem for sample in samples}
        ledger = _earlier_conversion(out, set(keys.values()))
        dataset = replace(dataset, samples=tuple(samples))
        return publish(
            dataset, format, out, options, ledger=ledger, keys=keys, notes=notes, progress=progress
        )


def _earlier_conversion(out: Path, stems: set[str]) -> Ledger:
    earlier = load_manifest(out)
    if earlier is None or stems.isdisjoint(earlier["images"]):
        return Ledger()
    splits = {
        stem: image["split"]
        for stem, image in earlier["images"].items()
        if "model" not in image["provenance"]
    }
    return Ledger(classes=earlier["classes"], splits=splits)
