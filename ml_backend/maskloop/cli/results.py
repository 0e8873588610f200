"""From a model or from labels to counts, sizes, maps and pictures."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from maskloop.cli.options import ClassFieldOption, ImagesOption, MasksOption, ProjectOption, SkipMissingOption
from maskloop.cli.rasters import BandsOption, PlotsOption
from maskloop.cli.segmenters import RuntimeOption
from maskloop.cli.terminal import progress_on_stderr
from maskloop_core.errors import MaskloopError
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

if TYPE_CHECKING:
    from maskloop.inference.options import LabellingOptions
    from maskloop.service.results.survey import SurveyReport
    from maskloop_core.dataset import Dataset
    from maskloop_core.reports.results import Outputs, Results

app = typer.Typer()

_UNFINISHED = ".unfinished"  # in the results' folder: the predictions so far, where there is no workspace

ResolutionOption = Annotated[
    float | None,
    typer.Option(
        "--ground-resolution",
        metavar="METRES",
        min=1e-9,
        max=1e4,
        help="Metres per pixel, for sizes on the ground. A GeoTIFF gives its own.",
    ),
]
ReferenceOption = Annotated[
    str | None,
    typer.Option(metavar="CLASS=LENGTH", help="Scale each photograph by an object in it, as in coin=23mm."),
]
MinScoreOption = Annotated[
    float | None, typer.Option(min=0.01, max=1, help="By default, the one that did best in validation.")
]
MinAreaOption = Annotated[
    str | None,
    typer.Option(metavar="AREA", help="Drop the model's smaller objects: pixels, or as in 0.5m2 or 2cm2."),
]
TileSizeOption = Annotated[
    int | None, typer.Option(metavar="PX", min=128, help="The tiles' side. By default, the model chooses it.")
]
OverlaysOption = Annotated[bool, typer.Option(help="Draw the outlines and ids on copies of the images.")]


@app.command()
def predict(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A workspace, a saved model, or a folder that `train` wrote."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="The folder for the results.")],
    images: Annotated[
        list[Path] | None,
        typer.Argument(help="Images, GeoTIFFs, videos or folders of them. By default, the workspace's own."),
    ] = None,
    min_score: MinScoreOption = None,
    min_area: MinAreaOption = None,
    resolution_m: ResolutionOption = None,
    reference: ReferenceOption = None,
    tile_size: TileSizeOption = None,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Take every Nth frame of a video.")] = 1,
    overlays: OverlaysOption = True,
    runtime: RuntimeOption = "auto",
    plots: PlotsOption = None,
    bands: BandsOption = None,
    project: ProjectOption = None,
    skip_missing: SkipMissingOption = False,
) -> None:
    """Label every image, and write counts, sizes, maps and overlays. Run it again to resume."""
    import maskloop
    from maskloop.inference.destination import refuse_to_replace_labels, store_labels
    from maskloop.inference.labelling import label_everything
    from maskloop.inference.sources import find_sources, streams_for
    from maskloop.workspace import Workspace
    from maskloop_core.dataset import Dataset

    outputs = chosen_outputs(resolution_m, reference, plots, overlays)
    options = chosen_options(min_score, min_area, bands, outputs, every)
    workspace, notes = Workspace(model), Notes()
    if not (is_workspace := workspace.state.is_dir()) and not images:
        raise MaskloopError(f"Name the images to label; {model} is no workspace, so it has none of its own.")
    sources = find_sources(images or [], out, notes)
    refuse_to_replace_labels(out)
    given, cache = _Given(model, Dataset((), ()), {}), out / _UNFINISHED
    with progress_on_stderr() as progress:
        if is_workspace:
            given = _read_project(model, project, not images, skip_missing, notes, progress)
            sources, cache = sources or given.images, workspace.predictions
        streams = streams_for(sources.values())
        loaded = maskloop.load(given.model, project=project, runtime=runtime, streams=streams)
        loaded = loaded.with_tile_size(tile_size) if tile_size else loaded
        labelling = label_everything(
            loaded, sources, out, cache, options, given.labelled, notes=notes, progress=progress
        )
        store_labels(labelling)
    shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
    say_notes(notes)
    results = labelling.results
    print(
        f"{results.next_id - 1} instances in {len(results.measured)} images ({loaded.description}): see {out}"
    )
    say_counts(results)
    if given.survey:
        given.survey.write(out)
        print(*given.survey.sentences(), sep="\n")


@app.command()
def measure(
    data: Annotated[list[Path], typer.Argument(metavar="DATASET...", help="In any supported format.")],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="The folder for the tables.")],
    images: ImagesOption = None,
    class_field: ClassFieldOption = None,
    masks: MasksOption = None,
    resolution_m: ResolutionOption = None,
    reference: ReferenceOption = None,
    overlays: OverlaysOption = False,
    plots: PlotsOption = None,
    bands: BandsOption = None,
) -> None:
    """Write the tables and maps for labels that already exist."""
    from maskloop_core.formats import read_datasets
    from maskloop_core.geo.bands import parse_bands
    from maskloop_core.reports.results import write_results

    outputs, notes = chosen_outputs(resolution_m, reference, plots, overlays), Notes()
    if any(path.resolve().parent == out.resolve() and path.match("instances.g*") for path in data):
        raise MaskloopError(f"The new map would replace the one being read in {out}; choose another --out.")
    with progress_on_stderr() as progress:
        dataset = read_datasets(
            data,
            images=images,
            class_field=class_field,
            masks=masks,
            bands=parse_bands(bands),
            notes=notes,
            progress=progress,
        )
        progress("Measuring", 0, 0)
        results = write_results(dataset, out, outputs, notes)
    say_notes(notes)
    print(f"Measured {len(results.measured)} images: see {out}")
    say_counts(results)


class _Given(NamedTuple):
    """What `predict` works with. Only a workspace has more than a model."""

    model: Path
    labelled: "Dataset"
    images: dict[str, Path]
    survey: "SurveyReport | None" = None


def _read_project(
    root: Path,
    project_id: int | None,
    with_images: bool,
    skip_missing: bool,
    notes: Notes,
    progress: Progress,
) -> _Given:
    from maskloop.launch.own_model import bring_up_to_date
    from maskloop.launch.reaching import open_project
    from maskloop.service.results.survey import Survey
    from maskloop.settings import load_settings
    from maskloop.studio.inventory import Inventory, take_inventory
    from maskloop.studio.labels import training_set
    from maskloop.workspace import Workspace

    settings = load_settings(workspace=root)
    with open_project(settings, project_id, progress) as project:
        config = project.config()
        tasks = project.labels(config, progress)
        for problem in filter(None, (task.problem for task in tasks)):
            notes.left_out("labels that cannot be read", problem)
        inventory = take_inventory(project, config, notes, progress) if with_images else Inventory({}, {})
        if (missing := sum(not names for names in inventory.names.values())) and not skip_missing:
            raise MaskloopError(
                f"Nothing is counted, since {missing:,} of the {len(inventory.names):,} images cannot be "
                f"read; --skip-missing counts the others. {' '.join(notes.sentences())}"
            )
        model = bring_up_to_date(project, settings, tasks, progress)
    survey = Survey.read(Workspace(root).project(project.key), notes) if with_images else None
    report = survey.report(config.classes, tasks, inventory.names) if survey else None
    return _Given(model, training_set(tasks, config), inventory.paths, report)


def chosen_outputs(
    resolution_m: float | None, reference: str | None, plots: Path | None, overlays: bool
) -> "Outputs":
    from maskloop_core.reports.results import Outputs
    from maskloop_core.reports.units import Reference, Units

    units = Units(resolution_m, Reference.parse(reference) if reference else None)
    if plots is None:
        return Outputs(units, None, overlays)
    from maskloop_core.geo.plots import read_plots  # GDAL takes longer to load than most predictions

    return Outputs(units, read_plots(plots), overlays)


def chosen_options(
    min_score: float | None, min_area: str | None, bands: str | None, outputs: "Outputs", every: int = 1
) -> "LabellingOptions":
    from maskloop.inference.options import LabellingOptions
    from maskloop_core.geo.bands import parse_bands
    from maskloop_core.reports.units import Area

    return LabellingOptions(
        min_score, Area.parse(min_area) if min_area else None, parse_bands(bands), every, outputs
    )


def say_notes(notes: Notes) -> None:
    for line in notes.summary():
        print(line, file=sys.stderr)


def say_counts(results: "Results") -> None:
    for label, count in results.counts().items():
        print(f"{count:>9,}  {label}")
