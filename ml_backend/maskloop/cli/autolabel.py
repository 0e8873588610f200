"""The labelling loop without Label Studio."""

from dataclasses import replace
from functools import partial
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
    from maskloop.loop.round import Round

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
    import maskloop
    from maskloop.inference.autolabel import most_uncertain_first, unlabelled_images, write_review_list
    from maskloop.loop.prediction_cache import PredictionCache
    from maskloop.settings import load_settings
    from maskloop.workspace import Workspace
    from maskloop_core.formats import write_coco_file
    from maskloop_core.geo.bands import parse_bands
    from maskloop_core.geo.maps import write_maps
    from maskloop_core.geo.plots import read_plots

    if out.suffix.lower() != ".json":
        raise MaskloopError(f"--out names a COCO file, and {out} does not end in .json.")
    if out.resolve() == labelled.resolve():
        raise MaskloopError(f"{out} holds the labels to learn from; give --out another file.")
    notes, plot_polygons = Notes(), read_plots(plots) if plots else None
    home = Workspace(load_settings(workspace=workspace).workspace)
    with progress_on_stderr() as progress:
        read = partial(maskloop.read, labelled, bands=parse_bands(bands), progress=progress)
        try:
            examples = read(images=labelled_images, notes=notes)
        except MaskloopError:  # a lone file of labels usually describes some of the images to label
            examples = read(images=labelled_images or images, notes=(notes := Notes()))
        unlabelled = unlabelled_images(images, examples, notes)
        out.parent.mkdir(parents=True, exist_ok=True)
        model = maskloop.fit(
            examples,
            unlabelled=list(unlabelled.values()),
            rounds=rounds,
            epsilon=epsilon,
            detector=detector,
            seed=seed,
            workspace=home.root,
            progress=progress,
            on_round=_report,
        )
        found = PredictionCache(home.predictions).label(
            model, unlabelled, notes, progress, max((s.bands for s in examples.samples), default=())
        )
    if not found:
        raise MaskloopError(f"None of the images to label can be read. {' '.join(notes.sentences())}")

    dataset = replace(examples, samples=tuple(each.sample for each in found))
    review, to_review = out.with_suffix(".review.csv"), most_uncertain_first(found)
    write_coco_file(dataset, out)
    write_review_list(to_review, review)
    maps = write_maps(dataset, out.parent, plot_polygons)
    for sentence in notes.sentences():
        print(sentence)
    objects = sum(len(sample.instances) for sample in dataset.samples)
    print(f"Labelled {objects} objects in {len(dataset.samples)} images.")
    if not objects:
        print("It is sure of nothing yet; label more images, each of them completely.")
    print(f"Wrote {', '.join(map(str, (out, review, *maps)))}.")
    print(f"Look first at {', '.join(each.sample.name for each in to_review[:_NAMED_FOR_REVIEW])}.")


def _report(record: "Round", moved: float | None) -> None:
    facts = [f"{record.images} images", f"{record.cpu_s:.0f} CPU s", f"threshold {record.threshold:.2f}"]
    if record.score is not None:
        facts.append(f"F1 {record.score:.2f} on {record.held_out} held out")
    if moved is not None:
        facts.append(f"boxes moved {moved:.3f}")
    fate = "kept" if record.promoted else "dropped"
    print(f"Round {record.number} {fate}: {', '.join(facts)}. {record.reason}", flush=True)
