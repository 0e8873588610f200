"""The account that ends a run: counts for each class and split, what was left out, and a contact sheet."""

from collections import Counter
from pathlib import Path

from rich.cells import cell_len

from maskloop_core.dataset import Dataset, Provenance, Split
from maskloop_core.files import staged, write_atomically
from maskloop_core.notes import Notes
from maskloop_core.reports.contact_sheet import contact_sheet

CONTACT_SHEET = "contact-sheet.jpg"
REPORT = "report.txt"


def counts_table(dataset: Dataset) -> list[str]:
    """Tabulate images, then objects by class, with a column for each split in use."""
    splits = [split for split in Split if any(sample.split is split for sample in dataset.samples)]
    rows: dict[str, Counter[Split | None]] = {"images": Counter(), "  background only": Counter()}
    by_class: dict[str, Counter[Split | None]] = {name: Counter() for name in dataset.classes}
    unreviewed: Counter[Split | None] = Counter()
    for sample in dataset.samples:
        rows["images"][sample.split] += 1
        rows["  background only"][sample.split] += not sample.instances and not sample.partial
        for instance in sample.instances:
            by_class[instance.label][sample.split] += 1
            unreviewed[sample.split] += instance.provenance is Provenance.MODEL
    rows["objects"] = sum(by_class.values(), Counter())
    rows |= {f"  {class_id} {name}": counts for class_id, (name, counts) in enumerate(by_class.items())}
    if unreviewed.total():
        rows["unreviewed objects"] = unreviewed

    table = [("", [*splits, "all"])]
    table += [
        (title, [f"{n:,}" for n in (*(row[s] for s in splits), row.total())]) for title, row in rows.items()
    ]
    width = max(cell_len(title) for title, _ in table)
    return [
        title + " " * (width - cell_len(title)) + "".join(f"{cell:>9}" for cell in cells)
        for title, cells in table
    ]


def brief_report(dataset: Dataset, notes: Notes) -> str:
    return "\n".join([*counts_table(dataset), "", *(notes.summary() or ["Nothing was left out."])])


def write_account(dataset: Dataset, notes: Notes, folder: Path) -> None:
    """Write the counts with every note in full, and the contact sheet."""
    lines = counts_table(dataset)
    for remark, subjects in notes.subjects.items():
        lines += ["", f"{remark} ({len(subjects)}):", *(f"  {subject}" for subject in subjects)]
    write_atomically(folder / REPORT, "\n".join([*lines, ""]).encode(errors="replace"))
    with staged(folder / CONTACT_SHEET) as aside:
        contact_sheet(dataset).save(aside, quality=90)
