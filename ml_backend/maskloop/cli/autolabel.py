"""The labelling loop without Label Studio."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maskloop.cli.datasets import ImagesOption
from maskloop.cli.options import WorkspaceOption
from maskloop.cli.rasters import BandsOption, PlotsOption
from maskloop.cli.terminal import progress_on_stderr
from maskloop_core.errors import MaskloopError
from maskloop_core.notes import Notes

if TYPE_CHECKING:
    from maskloop.loop.history import Round

app = typer.Typer()

_NAMED_FOR_REVIEW = 5


@app.command()
def autolabel(
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="The folder of images to label.")],
    labelled: Annotated[
        Path, typer.Option("--labelled", metavar="DATASET", help="A few labelled images, in any format.")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="FILE.json", dir_okay=False, help="COCO to write.")],
    rounds: Annotated[
        int,
        typer.Option("--rounds", min=0, help="At most this many further rounds on the model's own labels."),
    ] = 0,
    epsilon: Annotated[
        float,
        typer.Option("--epsilon", min=0, help="Stop once a round moves the boxes less than this (1 - IoU)."),
    ] = 0.05,
    detector: Annotated[
        str | None, typer.Option("--detector", help="default, yolo, yolo:TIMM_BACKBONE or yolo:WEIGHTS.pt.")
    ] = None,
    seed: Annotated[int, typer.Option("--seed", min=0, max=2**32, help="Varies the training.")] = 0,
    labelled_images: ImagesOption = None,
    bands: BandsOption = None,
    plots: PlotsOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Learn from a few labelled images and label the rest. Run it again to resume after an interruption."""
    from maskloop_core.formats import read_dataset, write_coco_file
    from maskloop_core.geo.maps import write_maps
    from maskloop_core.geo.plots import read_plots

    if out.suffix.lower() != ".json":
        raise MaskloopError(f"--out names a COCO file, and {out} does not end in .json.")
    if out.resolve() == labelled.resolve():
        raise MaskloopError(f"{out} holds the labels to learn from; give --out another file.")
    notes, plot_polygons = Notes(), read_plots(plots) if plots else None
    with progress_on_stderr() as progress:
        try:
            dataset = read_dataset(labelled, images=labelled_images, notes=notes, progress=progress)
        except MaskloopError:  # a lone file of labels usually describes some of the images to label
            notes = Notes()
            dataset = read_dataset(labelled, images=labelled_images or images, notes=notes, progress=progress)

        from maskloop.inference import autolabel as run
        from maskloop.service.context import Resources
        from maskloop.settings import load_settings

        unlabelled = run.unlabelled_images(images, dataset, notes)
        out.parent.mkdir(parents=True, exist_ok=True)
        resources = Resources(load_settings(workspace=workspace, detector=detector))
        options = run.Options(rounds, epsilon, seed)
        result = run.autolabel(resources, unlabelled, dataset, options, _report, notes, progress)

    review = out.with_suffix(".review.csv")
    write_coco_file(result.dataset, out)
    result.write_review_list(review)
    maps = write_maps(result.dataset, out.parent, plot_polygons)
    for sentence in notes.sentences():
        print(sentence)
    objects = sum(len(sample.instances) for sample in result.dataset.samples)
    print(f"Round {result.round.number} labelled {objects} objects in {len(result.dataset.samples)} images.")
    if not objects:
        print("It is sure of nothing yet; label more images, each of them completely.")
    print(f"Wrote {', '.join(map(str, (out, review, *maps)))}.")
    print(f"Look first at {', '.join(result.most_doubtful_first()[:_NAMED_FOR_REVIEW])}.")


def _report(record: "Round", moved: float | None) -> None:
    facts = [f"{record.images} images", f"{record.cpu_s:.0f} CPU s", f"threshold {record.threshold:.2f}"]
    if record.score is not None:
        facts.append(f"F1 {record.score:.2f} on {record.held_out} held out")
    if moved is not None:
        facts.append(f"boxes moved {moved:.3f}")
    fate = "kept" if record.promoted else "dropped"
    print(f"Round {record.number} {fate}: {', '.join(facts)}. {record.reason}", flush=True)
