"""From labels to a training folder: what counts, and the ids and splits that earlier runs have promised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from maskloop.records import Record
from maskloop_core.dataset import Dataset, Split, is_reviewed
from maskloop_core.formats.writing import writable_part, write_dataset
from maskloop_core.geo.maps import write_maps
from maskloop_core.geo.plots import Plots
from maskloop_core.label_studio.tasks import UNREVIEWED
from maskloop_core.labelled_area import objects_inside
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_core.splits import DEFAULT_RATIOS, Ratios, assign_splits

OutlineBoxes = Callable[[Dataset, Notes, Progress], Dataset]


@dataclass(frozen=True)
class PublishOptions:
    ratios: Ratios = DEFAULT_RATIOS
    seed: int = 0
    resplit: bool = False  # forget the source's splits and the remembered ones
    model_labels: bool = False
    outline_boxes: OutlineBoxes | None = None  # without it, bare boxes stay boxes
    plots: Plots | None = None
    skip_missing: bool = False  # export a project even though some of its labelled images are away


class Ledger(Record):
    """Class ids and splits that are already out in the world."""

    classes: tuple[str, ...] = ()
    splits: dict[str, Split] = Field(default_factory=dict)

    def rename_class(self, old: str, new: str) -> None:
        """Hand a class's id on. If `new` was exported too, that id falls empty, and no other one moves."""
        if old in self.classes:
            swapped = [{old: new, new: old}.get(name, name) for name in self.classes]
            self.classes = tuple(swapped[:-1] if swapped[-1] == old else swapped)


def publish(
    dataset: Dataset,
    format: str,
    out: Path,
    options: PublishOptions,
    *,
    ledger: Ledger,
    keys: Mapping[str, str],
    notes: Notes,
    progress: Progress,
) -> Dataset:
    """Write the images that count, true to the ledger, and enter new classes and splits in it.

    `keys` gives each sample's name a key that lasts from run to run. Parts cut from an image go by
    their own names.
    """
    if options.resplit:
        ledger.splits = {}
    samples = []
    for sample in dataset.samples:
        area = sample.labelled_area
        if options.model_labels or is_reviewed(
            objects_inside(sample.instances, area) if area else sample.instances
        ):
            samples.append(sample)
        else:
            notes.left_out(UNREVIEWED, sample.name)
    ledger.classes = tuple(dict.fromkeys([*ledger.classes, *dataset.classes]))
    dataset = Dataset(ledger.classes, tuple(samples))
    if options.outline_boxes:
        dataset = options.outline_boxes(dataset, notes, progress)

    complete = writable_part(dataset, format, notes)
    keys = {sample.name: keys.get(sample.name, Path(sample.name).stem) for sample in complete.samples}
    placed = (
        replace(
            sample, split=(None if options.resplit else sample.split) or ledger.splits.get(keys[sample.name])
        )
        for sample in complete.samples
    )
    dataset = assign_splits(
        replace(complete, samples=tuple(placed)), options.ratios, options.seed, notes=notes, progress=progress
    )
    # Model labels can only train. Once reviewed, their images are free to go anywhere.
    ledger.splits |= {keys[s.name]: s.split for s in dataset.samples if s.split and s.reviewed}
    return write_dataset(
        dataset,
        format,
        out,
        add_files=lambda folder: write_maps(complete, folder, options.plots),
        notes=notes,
        progress=progress,
    )
