"""From a dataset to a finished run."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import filelock
import torch

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling import Tiling
from maskloop_models.runtimes.pytorch import PyTorchRuntime
from maskloop_models.segmenters.catalog import FULL, find_architecture
from maskloop_models.segmenters.framing import SIZE_STEP
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import CARD_FILE, Card, Run
from maskloop_training import plots
from maskloop_training.checkpoint import Checkpoint, inherited_weights
from maskloop_training.data.batches import Views
from maskloop_training.data.pieces import prepare_pieces, typical_hw
from maskloop_training.data.selection import training_and_validation
from maskloop_training.devices import parse_devices
from maskloop_training.distributed import run_job
from maskloop_training.evaluation import best_min_score, compare
from maskloop_training.monitor import Monitor
from maskloop_training.recipe import Recipe, Situation, method_of
from maskloop_training.records import write_record, write_samples
from maskloop_training.trainer import Job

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
            write_record(
                folder, asdict(settings), job.recipe, training.samples, validation, settings.start_from
            )
            write_samples(folder, job.views.pieces)
            plots.plot_training_views(job.views, folder / "training-views.jpg")
            say(
                f"{card.model}: {len(training.samples)} training and {len(validation)} validation images, "
                f"{job.recipe.epochs} epochs at {card.imgsz} px on {', '.join(map(str, devices))}"
            )
            run_job(job, Monitor(folder, job.recipe.epochs, progress, say))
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
    pieces = prepare_pieces(training.samples, card, work / "pieces.bin", progress)
    method = method_of(card.model)
    situation = Situation(
        len(pieces), devices[0].type == "cuda", bool(settings.start_from), settings.pretrained
    )
    recipe = method.paper_recipe if settings.paper_recipe else method.default_recipe(situation)
    recipe = _adjusted(recipe, settings)
    views = Views(
        pieces, card.classes, typical_hw(pieces), recipe.augmentation, recipe.objective, settings.seed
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
        network.load_state_dict(inherited_weights(parent, job.card, network.state_dict()))
    elif settings.pretrained and (load_pretrained := method_of(job.card.model).load_pretrained):
        load_pretrained(network)
    Checkpoint(fingerprint, network.state_dict()).save(job.checkpoint)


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
