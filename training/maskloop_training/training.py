"""From a dataset to a finished run."""

import hashlib
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path

import filelock
import torch
from torch import Tensor

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.images import read_rgb
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.tables import write_table
from maskloop_core.tiling import Tiling
from maskloop_models.runtimes.pytorch import PyTorchRuntime
from maskloop_models.segmenters.catalog import FULL, find_architecture
from maskloop_models.segmenters.framing import SIZE_STEP
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import CARD_FILE, Card, Run
from maskloop_training import plots
from maskloop_training.data.batches import Views
from maskloop_training.data.pieces import prepare_pieces, typical_hw
from maskloop_training.data.selection import training_and_validation
from maskloop_training.devices import parse_devices
from maskloop_training.distributed import run_job
from maskloop_training.evaluation import best_min_score, compare
from maskloop_training.recipe import Recipe, Situation, method_of
from maskloop_training.records import write_record, write_samples
from maskloop_training.trainer import Checkpoint, Job, Report

CPU_IMGSZ = 320
SMALLEST_IMGSZ, LARGEST_IMGSZ = 64, 2048
DEFAULT_MIN_SCORE = 0.25
WORK_FOLDER = "unfinished"


@dataclass(frozen=True, slots=True)
class Settings:
    model: str
    variant: str | None = None
    paper_recipe: bool = False
    epochs: int | None = None
    imgsz: int | None = None
    batch: int | None = None
    seed: int = 0
    device: str = "auto"
    start_from: Path | None = None
    pretrained: bool = True


def train(
    dataset: Dataset,
    folder: Path,
    settings: Settings,
    progress: Progress = silent,
    say: Callable[[str], None] = print,
) -> Run:
    """Train into `folder`. If the same training was interrupted there, go on from its checkpoint."""
    if (folder / CARD_FILE).exists():
        raise MaskloopError(
            f"{folder} already holds a trained model; choose another --out, and add --from to build on it."
        )
    devices = parse_devices(settings.device)
    parent = Run.open(settings.start_from) if settings.start_from else None
    notes = Notes()
    training, validation = training_and_validation(dataset, settings.seed, notes, progress)
    card = _card(training, settings, parent, on_gpu=devices[0].type == "cuda")
    for line in notes.summary():
        say(line)

    work = folder / WORK_FOLDER
    work.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(work / "lock", blocking=False):
            job = _job(training, validation, card, settings, devices, work, progress)
            _start_or_resume(job, settings, parent, say)
            write_record(folder, asdict(settings), job.recipe, training.samples, validation)
            write_samples(folder, job.views.pieces)
            plots.plot_training_views(job.views, folder / "training-views.jpg")
            say(
                f"{card.model}: {len(training.samples)} training and {len(validation)} validation images, "
                f"{job.recipe.epochs} epochs at {card.imgsz} px on {', '.join(map(str, devices))}"
            )
            run_job(job, _reporter(folder, job.recipe.epochs, progress, say))
            run = _finish(job, folder, validation or training.samples)
    except filelock.Timeout:
        raise MaskloopError(f"Another training is running in {folder}; choose another --out.") from None
    shutil.rmtree(work)
    return run


def _card(training: Dataset, settings: Settings, parent: Run | None, on_gpu: bool) -> Card:
    variant = settings.variant or (parent.card.variant if parent else FULL)
    if parent and (parent.card.model, parent.card.variant) != (settings.model, variant):
        raise MaskloopError(
            f"{parent.folder} is {parent.card.model} ({parent.card.variant}); fine-tune it as that model."
        )
    architecture = find_architecture(settings.model, variant)
    usual_imgsz = architecture.paper_imgsz if on_gpu or settings.paper_recipe else CPU_IMGSZ
    imgsz = settings.imgsz or (parent.card.imgsz if parent else usual_imgsz)
    if imgsz % SIZE_STEP or not SMALLEST_IMGSZ <= imgsz <= LARGEST_IMGSZ:
        nearest = min(LARGEST_IMGSZ, max(SMALLEST_IMGSZ, round(imgsz / SIZE_STEP) * SIZE_STEP))
        raise MaskloopError(
            f"--imgsz must be a multiple of {SIZE_STEP} from {SMALLEST_IMGSZ} to {LARGEST_IMGSZ}; "
            f"try {nearest}."
        )
    min_score = 0.0 if architecture.semantic else DEFAULT_MIN_SCORE
    return Card(settings.model, variant, training.classes, imgsz, Tiling.choose(training, imgsz), min_score)


def _job(
    training: Dataset,
    validation: tuple[Sample, ...],
    card: Card,
    settings: Settings,
    devices: tuple[torch.device, ...],
    work: Path,
    progress: Progress,
) -> Job:
    for sample in validation:
        read_rgb(
            sample.path, at_least_px=card.imgsz
        )  # a damaged image must not wait for the first validation
    pieces = prepare_pieces(training.samples, card, work / "pieces.bin", progress)
    method = method_of(card.model)
    situation = Situation(len(pieces), on_gpu=devices[0].type == "cuda")
    recipe = _adjusted(
        method.paper_recipe if settings.paper_recipe else method.default_recipe(situation), settings
    )
    views = Views(
        pieces, card.classes, typical_hw(pieces), recipe.augmentation, method.objective, settings.seed
    )
    return Job(card, recipe, views, validation, devices, work / "checkpoint.pt")


def _adjusted(recipe: Recipe, settings: Settings) -> Recipe:
    phases = tuple(replace(phase, batch=settings.batch or phase.batch) for phase in recipe.phases)
    return replace(recipe, epochs=settings.epochs or recipe.epochs, phases=phases)


def _start_or_resume(job: Job, settings: Settings, parent: Run | None, say: Callable[[str], None]) -> None:
    labels = [piece.instances for piece in job.views.pieces]
    description = repr((job.card, job.recipe, replace(settings, device=""), labels))
    fingerprint = hashlib.sha256(description.encode()).hexdigest()
    if job.checkpoint.exists() and (saved := Checkpoint.load(job.checkpoint)).step:
        if saved.fingerprint != fingerprint:
            raise MaskloopError(
                f"{job.checkpoint.parent} is from a training with other settings or data; repeat that "
                "command to resume it, or delete the folder to start afresh."
            )
        say(f"Resuming after {len(saved.history)} of {job.recipe.epochs} epochs")
        return
    torch.manual_seed(settings.seed)
    network = job.card.build_network()
    if parent:
        network.load_state_dict(_inherited(parent, job.card, network.state_dict()))
    elif settings.pretrained and (load_pretrained := method_of(job.card.model).load_pretrained):
        load_pretrained(network)
    Checkpoint(fingerprint, network.state_dict()).save(job.checkpoint)


def _inherited(parent: Run, card: Card, fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """Take the parent's weights. In the layers with a row for each class, rows follow the classes' names."""
    old = parent.load_network().state_dict()
    wider = replace(card, classes=(*card.classes, "")).build_network().state_dict()
    background = [None] if card.semantic else []
    old_rows, new_rows = [*background, *parent.card.classes], [*background, *card.classes]
    weights = {}
    for name, tensor in fresh.items():
        per_class = wider[name].shape[:1] != tensor.shape[:1] and len(tensor) == len(new_rows)
        if per_class and old[name].shape[1:] == tensor.shape[1:] and len(old[name]) == len(old_rows):
            known = dict(zip(old_rows, old[name], strict=True))
            weights[name] = torch.stack(
                [known.get(label, row) for label, row in zip(new_rows, tensor, strict=True)]
            )
        else:
            weights[name] = old[name] if old[name].shape == tensor.shape else tensor
    return weights


def _reporter(
    folder: Path, epochs: int, progress: Progress, say: Callable[[str], None]
) -> Callable[[Report], None]:
    first: list[tuple[float, int]] = []

    def report(event: Report) -> None:
        progress("Training", event.step, event.steps)
        if not first:
            first.append((time.monotonic(), event.step))
        if event.history is None:
            return
        columns = list(event.history[-1])
        write_table(folder / "history.csv", columns, ([row.get(c) for c in columns] for row in event.history))
        plots.plot_history(event.history, folder / "curves.png")
        figures = ", ".join(
            f"{name} {value:.3f}" for name, value in event.history[-1].items() if name != "epoch"
        )
        started, first_step = first[0]
        left_s = (time.monotonic() - started) / max(1, event.step - first_step) * (event.steps - event.step)
        say(f"Epoch {len(event.history)}/{epochs}: {figures}; {timedelta(seconds=round(left_s))} left")

    return report


def _finish(job: Job, folder: Path, shown: tuple[Sample, ...]) -> Run:
    card = job.card
    network = card.build_network()
    network.load_state_dict(Checkpoint.load(job.checkpoint).weights)
    runtime = PyTorchRuntime(network.to(job.devices[0]))
    if not card.semantic:
        min_score = best_min_score(compare(Predictor(card, runtime), job.validation))
        card = replace(card, min_score=min_score or card.min_score)
    plots.plot_predictions(Predictor(card, runtime), shown, folder / "predictions.jpg")
    run = Run(folder, card)
    run.save(network)
    return run
