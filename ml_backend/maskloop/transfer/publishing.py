"""From labels to a training folder: what counts, and the ids and splits that earlier runs have promised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from maskloop.records import Record
from maskloop_core.dataset import Dataset, Split
from maskloop_core.formats import read_dataset, write_dataset
from maskloop_core.formats.manifest import load_manifest
from maskloop_core.formats.writing import check_destination, writable_part
from maskloop_core.label_studio.tasks import UNREVIEWED
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.splits import DEFAULT_RATIOS, Ratios, assign_splits, has_model_labels


@dataclass(frozen=True)
class Options:
    ratios: Ratios = DEFAULT_RATIOS
    seed: int = 0
    resplit: bool = False  # forget the source's splits and the remembered ones
    model_labels: bool = False
    outline_boxes: Callable[[Dataset, Progress], Dataset] | None = None


class Ledger(Record):
    """Class ids and splits that are already out in the world. It only grows."""

    classes: tuple[str, ...] = ()
    splits: dict[str, Split] = Field(default_factory=dict)


def convert(
    source: Path,
    format: str,
    out: Path,
    options: Options,
    *,
    images: Path | None = None,
    notes: Notes,
    progress: Progress = silent,
) -> Dataset:
    """Rewrite a dataset. If `out` holds an earlier conversion of it, that one's ids and splits hold."""
    check_destination(format, out)
    dataset = read_dataset(
        source, images=images, with_predictions=options.model_labels, notes=notes, progress=progress
    )
    keys = {sample.name: Path(sample.name).stem for sample in dataset.samples}
    ledger = Ledger()
    if (earlier := load_manifest(out)) and earlier["images"].keys() & keys.values():
        reviewed = {
            stem: image for stem, image in earlier["images"].items() if "model" not in image["provenance"]
        }
        ledger = Ledger(classes=earlier["classes"], splits={stem: i["split"] for stem, i in reviewed.items()})
    dataset = settle(dataset, format, ledger, keys, options, notes, progress)
    return write_dataset(dataset, format, out, notes=notes, progress=progress)


def settle(
    dataset: Dataset,
    format: str,
    ledger: Ledger,
    keys: Mapping[str, str],
    options: Options,
    notes: Notes,
    progress: Progress,
) -> Dataset:
    """Choose the images to write, fix their class ids and splits, and enter those in the ledger.

    `keys` gives each sample's name a key that lasts from run to run.
    """
    if options.resplit:
        ledger.splits = {}
    samples = []
    for sample in dataset.samples:
        if has_model_labels(sample) and not options.model_labels:
            notes.left_out(UNREVIEWED, sample.name)
        else:
            given = None if options.resplit else sample.split
            samples.append(replace(sample, split=given or ledger.splits.get(keys[sample.name])))
    ledger.classes = tuple(dict.fromkeys([*ledger.classes, *dataset.classes]))
    dataset = Dataset(ledger.classes, tuple(samples))
    if options.outline_boxes:
        dataset = options.outline_boxes(dataset, progress)
    dataset = writable_part(dataset, format, notes)
    dataset = assign_splits(dataset, options.ratios, options.seed, notes=notes, progress=progress)
    # Model labels can only train. Once reviewed, their images are free to go anywhere.
    ledger.splits |= {keys[s.name]: s.split for s in dataset.samples if s.split and not has_model_labels(s)}
    return dataset
