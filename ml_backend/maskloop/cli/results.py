"""From a model or from labels to counts, sizes, maps and pictures."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maskloop.cli.rasters import BandsOption, PlotsOption
from maskloop.cli.segmenters import RunArgument, RuntimeOption
from maskloop.cli.terminal import progress_on_stderr

if TYPE_CHECKING:
    from maskloop_core.dataset import Dataset
    from maskloop_core.geo.plots import Plots

app = typer.Typer()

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


@app.command()
def predict(
    run: RunArgument,
    images: Annotated[list[Path], typer.Argument(help="Images, GeoTIFFs, videos or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    min_score: Annotated[
        float | None, typer.Option(min=0.01, max=1, help="By default, the one that did best in validation.")
    ] = None,
    resolution_m: ResolutionOption = None,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Take every Nth frame of a video.")] = 1,
    overlays: Annotated[bool, typer.Option(help="Draw the masks on copies of the images.")] = True,
    runtime: RuntimeOption = "auto",
    plots: PlotsOption = None,
    bands: BandsOption = None,
) -> None:
    """Segment images, and write instances.json, measurements.csv, summary.csv and overlays."""
    import maskloop
    from maskloop.inference.folders import (
        find_sources,
        predict_sources,
        refuse_to_replace_labels,
        streams_for,
    )
    from maskloop_core.formats import write_coco_file
    from maskloop_core.geo.bands import parse_bands
    from maskloop_core.notes import Notes

    sources = find_sources(images, skipped=out / "overlays")
    refuse_to_replace_labels(out / "instances.json")
    borders = _read_plots(plots)
    model = maskloop.load(run, runtime=runtime, streams=streams_for(sources))
    notes = Notes()
    with progress_on_stderr() as progress:
        overlay_folder = out / "overlays" if overlays else None
        dataset = predict_sources(
            model,
            sources,
            overlay_folder,
            notes,
            min_score=min_score,
            bands=parse_bands(bands),
            every=every,
            progress=progress,
        )
        progress("Measuring", 0, 0)
        write_coco_file(dataset, out / "instances.json")
        _write_measurements(dataset, out, resolution_m, borders)
    _say(*notes.summary())
    found = sum(len(sample.instances) for sample in dataset.samples)
    print(f"{found} instances in {len(dataset.samples)} images ({model.description}): see {out}")


@app.command()
def measure(
    data: Annotated[list[Path], typer.Argument(metavar="DATASET...", help="In any supported format.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables.")],
    resolution_m: ResolutionOption = None,
    plots: PlotsOption = None,
) -> None:
    """Write measurements.csv and summary.csv for labels that already exist."""
    from maskloop_core.formats import read_datasets

    borders = _read_plots(plots)
    with progress_on_stderr() as progress:
        dataset = read_datasets(data, progress=progress)
        progress("Measuring", 0, 0)
        _write_measurements(dataset, out, resolution_m, borders)
    print(f"Measured {len(dataset.samples)} images: see {out}")


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)


def _read_plots(path: Path | None) -> "Plots | None":
    if path is None:
        return None
    from maskloop_core.geo.plots import read_plots

    return read_plots(path)


def _write_measurements(
    dataset: "Dataset", out: Path, resolution_m: float | None, plots: "Plots | None"
) -> None:
    from maskloop_core.notes import Notes
    from maskloop_core.reports.results import Outputs, write_results
    from maskloop_core.reports.units import Units

    write_results(dataset, out, Outputs(Units(resolution_m), plots, overlays=False), Notes())
