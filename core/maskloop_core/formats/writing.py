"""Writing a dataset as a folder that trains anywhere, all at once or not at all."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged
from maskloop_core.formats import coco, voc, yolo
from maskloop_core.formats.image_files import portable_name
from maskloop_core.formats.labelled_parts import with_areas_cut_out
from maskloop_core.formats.manifest import check_replaceable, write_manifest
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes, collected_or_logged
from maskloop_core.progress import Progress, silent
from maskloop_core.reports.account import write_account
from maskloop_core.splits import assign_splits

FORMATS = {"yolo": yolo.write, "coco": coco.write, "voc": voc.write}
BARE_BOXES = "boxes or points without masks (--boxes-to-masks outlines them with SAM2)"


def write_dataset(
    dataset: Dataset,
    format: str,
    out: Path,
    *,
    add_files: Callable[[Path], object] | None = None,
    notes: Notes | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Write images, labels, a report and a contact sheet, and return what was written.

    Samples without a split get one. `out` must be new, empty, or an earlier output that nobody has changed.
    """
    out = out.resolve()
    check_destination(format, out)
    if any(sample.path.absolute().is_relative_to(out) for sample in dataset.samples):
        raise MaskloopError(f"{out} holds the images being read; give another folder as --out.")
    with collected_or_logged(notes) as notes:
        dataset = writable_part(dataset, format, notes)
        if not all(sample.split for sample in dataset.samples):
            dataset = assign_splits(dataset, notes=notes, progress=progress)
        if not dataset.samples:
            raise MaskloopError(" ".join(["There is nothing to write.", *notes.sentences()]))
        if all(sample.split is not Split.TRAIN for sample in dataset.samples):
            notes.add("The source holds every image out of training; --resplit divides them anew", out.name)
        if format != "coco":
            for name in sorted(
                {name for s in dataset.samples for i in s.instances for name, _ in i.attributes}
            ):
                notes.add(
                    f"Attributes that {format.upper()} has no place for are only in maskloop.json", name
                )
        names = UniqueNames()
        samples = (
            replace(sample, name=portable_name(names.claim(sample.name))) for sample in dataset.samples
        )
        dataset = replace(dataset, samples=tuple(samples))

        retired = out.with_name(f".replaced-{out.name}")
        with staged(out) as folder:
            folder.mkdir()
            written = FORMATS[format](dataset, folder, notes, progress)
            if add_files:
                add_files(folder)
            write_account(written, notes, folder)
            write_manifest(written, folder)
            check_replaceable(out)
            if out.is_dir() and any(out.iterdir()):  # a rename cannot replace a folder that holds files
                shutil.rmtree(retired, ignore_errors=True)
                out.rename(retired)
        shutil.rmtree(retired, ignore_errors=True)
        return written


def check_destination(format: str, out: Path) -> None:
    """Fail before any long work if its result could not be written."""
    if format not in FORMATS:
        raise MaskloopError(f"{format!r} is not a format that maskloop writes; give {', '.join(FORMATS)}.")
    check_replaceable(out)


def writable_part(dataset: Dataset, format: str, notes: Notes) -> Dataset:
    """Cut out labelled areas, and drop the images that would teach a model something false in this format."""
    dataset = with_areas_cut_out(dataset, notes)

    def fault(sample: Sample) -> str | None:
        if sample.partial:
            return "partly labelled"
        if format != "coco" and any(instance.box_only for instance in sample.instances):
            return BARE_BOXES
        return None

    for sample in dataset.samples:
        if reason := fault(sample):
            notes.left_out(reason, sample.name)
    return replace(dataset, samples=tuple(sample for sample in dataset.samples if not fault(sample)))
