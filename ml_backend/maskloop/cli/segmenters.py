"""Training, evaluating and deploying the segmenters."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from maskloop.cli.options import ClassFieldOption, ImagesOption, MasksOption, ProjectOption
from maskloop.cli.rasters import BandsOption
from maskloop.cli.terminal import progress_on_stderr
from maskloop_core.notes import Notes
from maskloop_models.segmenters.catalog import ARCHITECTURES, FULL, find_architecture

app = typer.Typer()

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `train` wrote.")]
DataOption = Annotated[
    list[Path],
    typer.Option("--data", metavar="DATASET", help="A dataset in any supported format; may be repeated."),
]
RuntimeOption = Annotated[
    str, typer.Option(help="pytorch, or a format that was deployed. By default, the fastest one present.")
]


@app.command()
def train(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=f"One of {', '.join(ARCHITECTURES)}.")],
    data: Annotated[
        list[Path],
        typer.Option(
            metavar="DATASET", help="A dataset in any supported format, or a workspace; may be repeated."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the model and its plots.")],
    unlabelled: Annotated[
        Path | None,
        typer.Option(
            metavar="IMAGES",
            help="Label these first, and learn from them too. By default, a workspace's own.",
        ),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="By default, set by the recipe.")
    ] = None,
    imgsz: Annotated[
        int | None, typer.Option(min=1, help="The network's longer side. By default it suits the objects.")
    ] = None,
    batch: Annotated[int | None, typer.Option(min=2, help="Images in a step, over all devices.")] = None,
    recipe: Annotated[
        Literal["default", "paper"], typer.Option(help="The default adapts to the data and the machine.")
    ] = "default",
    variant: Annotated[str | None, typer.Option(help="baseline, or one of the paper's ablations.")] = None,
    start_from: Annotated[
        Path | None,
        typer.Option("--from", metavar="RUN", help="A run to fine-tune, or weights such as yolo11n-seg.pt."),
    ] = None,
    pretrained: Annotated[bool, typer.Option(help="Start DeepLab's backbone from ImageNet weights.")] = True,
    device: Annotated[str, typer.Option(help="cpu, cuda, or several GPUs such as cuda:0,cuda:1.")] = "auto",
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Fixes the split, weights and tiles.")] = 0,
    images: ImagesOption = None,
    class_field: ClassFieldOption = None,
    masks: MasksOption = None,
    bands: BandsOption = None,
    project: ProjectOption = None,
) -> None:
    """Train a segmenter. Repeat the command to resume one that was interrupted."""
    find_architecture(model, variant or FULL)
    from maskloop.cli.training_data import read_training_data
    from maskloop_core.formats.reading import ReadingOptions
    from maskloop_core.geo.bands import parse_bands

    options = ReadingOptions(images=images, class_field=class_field, masks=masks, bands=parse_bands(bands))
    with progress_on_stderr() as progress:
        given = read_training_data(data, unlabelled, project, options, notes := Notes(), progress)
        _say(*notes.summary())
        from maskloop.api.training import TrainingSettings, train_segmenter
        from maskloop_training.private import private_folder

        settings = TrainingSettings(
            model, variant, recipe == "paper", epochs, imgsz, batch, seed, device, start_from, pretrained
        )
        summary = train_segmenter(given, out, settings, progress, _say)
    _say(f"The run holds none of your images; pictures of its training are in {private_folder(out)}.")
    print(*summary, f"Trained {out}. Try it: maskloop predict {out} IMAGES --out DIR", sep="\n")


@app.command()
def evaluate(
    run: RunArgument,
    data: DataOption,
    split: Annotated[
        Literal["train", "val", "test"] | None,
        typer.Option(help="By default test, or else val, or else the images that did not train the model."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default RUN/evaluation.")] = None,
    runtime: RuntimeOption = "auto",
    images: ImagesOption = None,
    class_field: ClassFieldOption = None,
    masks: MasksOption = None,
    bands: BandsOption = None,
) -> None:
    """Score a run on labelled images, and write the figures, PR curves and a confusion matrix."""
    from maskloop_core.dataset import Split
    from maskloop_core.formats import read_datasets
    from maskloop_core.geo.bands import parse_bands
    from maskloop_models import load
    from maskloop_models.segmenters.run import Run
    from maskloop_training import report

    trained, folder = Run.open(run), out or run / "evaluation"
    notes = Notes()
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
        samples = report.evaluation_samples(trained, dataset, Split(split) if split else None, notes)
        result = report.evaluate(trained, load(run, runtime), samples, folder, progress)
    _say(*notes.summary())
    print(f"{result}\n\nThe figures and plots are in {folder}.")
    print(f"See the predictions in {report.picture_path(trained, folder)}.")


@app.command()
def deploy(
    run: RunArgument,
    file_format: Annotated[
        Literal["onnx", "onnx-fp16", "openvino", "openvino-int8", "tensorrt"],
        typer.Option("--format", help="A TensorRT engine must be built on the device that will run it."),
    ] = "onnx",
) -> None:
    """Write the model for another runtime into RUN/deploy, after checking it against PyTorch."""
    from maskloop_models.segmenters.run import Run

    trained = Run.open(run)
    from maskloop_training import deployment

    with progress_on_stderr() as progress:
        deployed = deployment.deploy(trained, file_format, progress)
    print(deployed)


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
