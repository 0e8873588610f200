"""The labelling loop without Label Studio."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from maskloop.cli import results
from maskloop.cli.options import ClassFieldOption, ImagesOption, MasksOption, WorkspaceOption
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
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="An image, a video or a folder to label.")],
    labelled: Annotated[
        Path, typer.Option("--labelled", metavar="DATASET", help="A few labelled images, in any format.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="DIR|FILE.json",
            help="A folder for the results, or a COCO file to write them beside.",
        ),
    ],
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
    class_field: ClassFieldOption = None,
    masks: MasksOption = None,
    min_score: results.MinScoreOption = None,
    min_area: results.MinAreaOption = None,
    resolution_m: results.ResolutionOption = None,
    reference: results.ReferenceOption = None,
    tile_size: results.TileSizeOption = None,
    overlays: results.OverlaysOption = True,
    bands: BandsOption = None,
    plots: PlotsOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Learn from a few labelled images and label the rest. Run it again to resume after an interruption."""
    import maskloop
    from maskloop.api.encoders import load_encoders
    from maskloop.inference.box_to_mask import outline_examples
    from maskloop.inference.destination import most_uncertain_first, refuse_to_replace_labels, store_labels
    from maskloop.inference.labelling import label_everything, unfinished_images
    from maskloop.inference.sources import find_sources, with_distinct_frames
    from maskloop.settings import load_settings
    from maskloop.workspace import Workspace
    from maskloop_core.formats.locating import ImageNotFoundError
    from maskloop_core.formats.reading import NoLabelsError

    coco = out if out.suffix.lower() == ".json" else None
    folder = out.parent if coco else out
    if out.resolve() == labelled.resolve():
        raise MaskloopError(f"{out} holds the labels to learn from; give --out another file.")
    if folder.resolve() == labelled.resolve().parent and labelled.match("instances.g*"):
        raise MaskloopError(f"The new map would replace {labelled}; give --out another folder.")
    refuse_to_replace_labels(folder, coco=coco is None)
    outputs = results.chosen_outputs(resolution_m, reference, plots, overlays)
    options = results.chosen_options(min_score, min_area, bands, outputs)
    sources = find_sources([images], folder, notes := Notes())
    settings = load_settings(workspace=workspace)
    home = Workspace(settings.workspace)
    with progress_on_stderr() as progress:
        read = partial(
            maskloop.read,
            labelled,
            class_field=class_field,
            masks=masks,
            bands=options.bands,
            progress=progress,
        )
        try:
            examples = read(images=labelled_images, notes=(read_notes := Notes()))
        except (ImageNotFoundError, NoLabelsError):  # lone labels usually lie on some of the images to label
            examples = read(images=labelled_images or images, notes=(read_notes := Notes()))
        outputs.units.check(examples.classes)
        sources = with_distinct_frames(sources, folder, notes, progress)
        if not (unlabelled := unfinished_images(sources, examples)):
            raise MaskloopError(
                f"Every image in {images} is labelled already; give the folder of the images to label."
            )
        folder.mkdir(parents=True, exist_ok=True)
        examples = outline_examples(load_encoders(settings, home, progress), examples, read_notes, progress)
        model = maskloop.fit(
            examples,
            unlabelled=unlabelled,
            rounds=rounds,
            epsilon=epsilon,
            detector=detector,
            seed=seed,
            workspace=home.root,
            progress=progress,
            on_round=_report,
        )
        model = model.with_tile_size(tile_size) if tile_size else model
        labelling = label_everything(
            model, sources, folder, home.predictions, options, examples, notes=notes, progress=progress
        )
        files = store_labels(labelling, coco)

    for sentence in (*read_notes.sentences(), *notes.sentences()):
        print(sentence)
    found = most_uncertain_first(labelling.unfinished)
    objects = sum(len(image.sample.instances) for image in found)
    print(f"Labelled {objects} objects in {len(found)} images. With the given labels, there are:")
    results.say_counts(labelling.results)
    if not objects:
        print("It is sure of nothing yet; label more images, each of them completely.")
    written = dict.fromkeys(str(folder / file.relative_to(folder).parts[0]) for file in files)
    print(f"Wrote {', '.join(written)}.")
    print(f"Look first at {', '.join(image.sample.name for image in found[:_NAMED_FOR_REVIEW])}.")


def _report(record: "Round", moved: float | None) -> None:
    facts = [f"{record.images} images", f"{record.cpu_s:.0f} CPU s", f"threshold {record.threshold:.2f}"]
    if record.score is not None:
        facts.append(f"F1 {record.score:.2f} on {record.held_out} held out")
    if moved is not None:
        facts.append(f"boxes moved {moved:.3f}")
    fate = "kept" if record.promoted else "dropped"
    print(f"Round {record.number} {fate}: {', '.join(facts)}. {record.reason}", flush=True)
