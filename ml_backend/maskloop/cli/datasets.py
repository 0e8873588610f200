"""Moving labels between Label Studio and dataset formats."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maskloop.cli.options import (
    ClassFieldOption,
    ImagesOption,
    MasksOption,
    ProjectOption,
    SkipMissingOption,
    WorkspaceOption,
)
from maskloop.cli.rasters import BandsOption, PlotsOption
from maskloop.cli.terminal import progress_on_stderr
from maskloop_core.geo.bands import parse_bands
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

if TYPE_CHECKING:
    from maskloop.datasets.publish import OutlineBoxes
    from maskloop.settings import Settings
    from maskloop_core.dataset import Dataset

app = typer.Typer()

DatasetArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATASET", help="A file or folder: COCO, YOLO, VOC, a GIS layer, masks, or a tool's export."
    ),
]
FormatOption = Annotated[str, typer.Option("--format", metavar="yolo|coco|voc", help="The format to write.")]
OutOption = Annotated[Path, typer.Option("--out", help="A new folder, or an earlier output to replace.")]
SplitOption = Annotated[
    str, typer.Option("--split", help="Train:val:test, for images that have no split yet.")
]
SeedOption = Annotated[int, typer.Option("--seed", help="Decides which images go to which split.")]
ResplitOption = Annotated[
    bool, typer.Option("--resplit", help="Forget the source's splits and earlier ones.")
]
ModelLabelsOption = Annotated[
    bool, typer.Option("--include-model-labels", help="Add unreviewed labels, marked as such, to train only.")
]
BoxesOption = Annotated[bool, typer.Option("--boxes-to-masks", help="Outline boxes and points with SAM2.")]


@app.command()
def export(
    format: FormatOption,
    out: OutOption,
    project: ProjectOption = None,
    split: SplitOption = "8:1:1",
    seed: SeedOption = 0,
    resplit: ResplitOption = False,
    model_labels: ModelLabelsOption = False,
    boxes_to_masks: BoxesOption = False,
    plots: PlotsOption = None,
    skip_missing: SkipMissingOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a Label Studio project's submitted labels and their images as a training dataset."""
    from maskloop.datasets.publish import PublishOptions
    from maskloop.launch.reaching import open_project
    from maskloop.settings import load_settings
    from maskloop.studio.exporting import export_project
    from maskloop.workspace import Workspace
    from maskloop_core.formats.writing import check_destination
    from maskloop_core.geo.plots import read_plots
    from maskloop_core.splits import parse_ratios

    check_destination(format, out)  # before Label Studio is started for nothing
    settings, notes = load_settings(workspace=workspace), Notes()
    outliner = _outliner(settings) if boxes_to_masks else None
    options = PublishOptions(
        parse_ratios(split),
        seed,
        resplit,
        model_labels,
        outliner,
        read_plots(plots) if plots else None,
        skip_missing,
    )
    with progress_on_stderr() as progress, open_project(settings, project, progress) as source:
        written = export_project(
            source, Workspace(settings.workspace), format, out, options, notes=notes, progress=progress
        )
        name = source.settings().name
    _report(written, notes, f"Wrote {name}, to {out}.", out)


@app.command("import")
def import_(
    dataset: DatasetArgument,
    project: ProjectOption = None,
    images: ImagesOption = None,
    class_field: ClassFieldOption = None,
    masks: MasksOption = None,
    boxes_to_masks: BoxesOption = False,
    bands: BandsOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Load a dataset, or images and videos without labels, into a Label Studio project."""
    from maskloop.launch.own_project import saved_project
    from maskloop.launch.reaching import open_project
    from maskloop.settings import load_settings
    from maskloop.studio.importing import account_folder, import_dataset
    from maskloop.workspace import Workspace
    from maskloop_core.formats import read_labels_or_images

    settings, notes = load_settings(workspace=workspace), Notes()
    home = Workspace(settings.workspace)
    with progress_on_stderr() as progress:
        own = saved_project(home)
        chosen = parse_bands(bands) or (own.bands if own and project in (None, own.id) else ()) or ()
        found = read_labels_or_images(
            dataset, notes, progress, images=images, class_field=class_field, masks=masks, bands=chosen
        )
        with open_project(settings, project, progress) as target:
            if boxes_to_masks:
                found = _outliner(settings)(found, notes, progress)
            added = import_dataset(target, home, found, notes=notes, progress=progress)
            name = target.settings().name
    _report(added, notes, f"Imported into {name}.", account_folder(home))


@app.command()
def convert(
    dataset: DatasetArgument,
    format: FormatOption,
    out: OutOption,
    images: ImagesOption = None,
    class_field: ClassFieldOption = None,
    masks: MasksOption = None,
    split: SplitOption = "8:1:1",
    seed: SeedOption = 0,
    resplit: ResplitOption = False,
    model_labels: ModelLabelsOption = False,
    boxes_to_masks: BoxesOption = False,
    bands: BandsOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Rewrite a dataset in another format, with its images."""
    from maskloop.datasets.convert import convert_dataset
    from maskloop.datasets.publish import PublishOptions
    from maskloop.settings import load_settings
    from maskloop_core.splits import parse_ratios

    outliner = _outliner(load_settings(workspace=workspace)) if boxes_to_masks else None
    options, notes = PublishOptions(parse_ratios(split), seed, resplit, model_labels, outliner), Notes()
    with progress_on_stderr() as progress:
        written = convert_dataset(
            dataset,
            format,
            out,
            options,
            images=images,
            class_field=class_field,
            masks=masks,
            bands=parse_bands(bands),
            notes=notes,
            progress=progress,
        )
    _report(written, notes, f"Wrote {out}.", out)


def _outliner(settings: "Settings") -> "OutlineBoxes":
    from maskloop.api.encoders import load_encoders
    from maskloop.inference.box_to_mask import outline_boxes, rectangles_as_boxes
    from maskloop.workspace import Workspace

    def outline(dataset: "Dataset", notes: Notes, progress: Progress) -> "Dataset":
        encoders = load_encoders(settings, Workspace(settings.workspace), progress)
        return outline_boxes(encoders, rectangles_as_boxes(dataset), notes, progress)

    return outline


def _report(dataset: "Dataset", notes: Notes, outcome: str, folder: Path) -> None:
    from maskloop_core.reports.account import CONTACT_SHEET, REPORT, brief_report

    print(brief_report(dataset, notes))
    print(f"{outcome} See {folder / CONTACT_SHEET} and {folder / REPORT}.")
