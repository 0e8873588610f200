"""From a dataset to a finished run."""

import hashlib
import math
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import filelock
import torch

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.metrics.threshold import Matches
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.tiling import Tiling
from maskloop_models.runtimes.pytorch import PyTorchRuntime
from maskloop_models.segmenters.catalog import FULL, find_architecture
from maskloop_models.segmenters.framing import SIZE_STEP
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import CONFIG_FILE, Run, SegmenterConfig
from maskloop_training import plots
from maskloop_training.checkpoint import Checkpoint
from maskloop_training.data.batches import Batches
from maskloop_training.data.selection import training_and_validation
from maskloop_training.data.tiles import large_object_px, prepare_tiles, typical_hw
from maskloop_training.devices import parse_devices
from maskloop_training.distributed import run_plan
from maskloop_training.evaluation import compare
from maskloop_training.inheritance import Parent
from maskloop_training.monitor import Monitor
from maskloop_training.private import private_folder, write_samples
from maskloop_training.recipe import Recipe, Situation, method_of
from maskloop_training.records import write_record
from maskloop_training.trainer import TrainingPlan

CPU_IMGSZ, LARGEST_CPU_IMGSZ = 320, 640
_TYPICAL_OBJECT_PX = 30  # the root of its area, in a YOLO's input: about four of its finest cells
SMALLEST_IMGSZ, LARGEST_IMGSZ = 64, 2048
DEFAULT_MIN_SCORE, PAPERS_MIN_SCORE = 0.35, 0.25  # the default recipe gives higher scores
WORK_FOLDER = "unfinished"


@dataclass(frozen=True, slots=True)
class TrainingSettings:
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
    settings: TrainingSettings,
    progress: Progress = silent,
    say: Callable[[str], None] = print,
) -> Run:
    """Train into `folder`. If the same training was interrupted there, go on from its checkpoint."""
    config, parent, devices = check_settings(folder, settings)
    notes = Notes()
    training, validation = training_and_validation(dataset, settings.seed, notes, progress)
    config = replace(config, classes=training.classes, tiling=Tiling.choose(training, config.imgsz))
    if not (settings.imgsz or settings.paper_recipe or config.semantic or (parent and parent.config)):
        config = replace(config, imgsz=max(config.imgsz, _imgsz_for_objects(config.tiling)))
    for line in notes.summary():
        say(line)

    work = folder / WORK_FOLDER
    work.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(work / "lock", blocking=False):
            plan = _plan(training, validation, config, settings, devices, work, progress)
            _start_or_resume(plan, settings, parent, say)
            write_record(
                folder, asdict(settings), plan.recipe, training.samples, validation, settings.start_from
            )
            write_samples(folder, plan.batches.tiles)
            plots.plot_training_tiles(plan.batches, private_folder(folder) / "training-views.jpg")
            say(
                f"{config.model}: {len(training.samples)} training and {len(validation)} validation images, "
                f"{plan.recipe.epochs} epochs at {config.imgsz} px on {', '.join(map(str, devices))}"
            )
            run_plan(plan, Monitor(folder, plan.recipe.epochs, progress, say))
            run = _finish(plan, folder, validation or training.samples)
    except filelock.Timeout:
        raise MaskloopError(f"Another training is running in {folder}; choose another --out.") from None
    shutil.rmtree(work)
    return run


def check_settings(
    folder: Path, settings: TrainingSettings
) -> tuple[SegmenterConfig, Parent | None, tuple[torch.device, ...]]:
    """Refuse what is wrong whatever the data. The config still lacks its classes and its tiling."""
    if (folder / CONFIG_FILE).exists():
        raise MaskloopError(
            f"{folder} already holds a trained model; choose another --out, and add --from to build on it."
        )
    devices = parse_devices(settings.device)
    parent = Parent.open(settings.start_from) if settings.start_from else None
    return _config(settings, parent.config if parent else None, devices[0].type == "cuda"), parent, devices


def _config(settings: TrainingSettings, parent: SegmenterConfig | None, on_gpu: bool) -> SegmenterConfig:
    variant = settings.variant or (parent.variant if parent else FULL)
    if parent and (parent.model, parent.variant) != (settings.model, variant):
        raise MaskloopError(
            f"{settings.start_from} is {parent.model} ({parent.variant}); fine-tune it as that model."
        )
    architecture = find_architecture(settings.model, variant)
    usual_imgsz = architecture.paper_imgsz if on_gpu or settings.paper_recipe else CPU_IMGSZ
    imgsz = settings.imgsz or (parent.imgsz if parent else usual_imgsz)
    if imgsz % SIZE_STEP or not SMALLEST_IMGSZ <= imgsz <= LARGEST_IMGSZ:
        nearest = min(LARGEST_IMGSZ, max(SMALLEST_IMGSZ, round(imgsz / SIZE_STEP) * SIZE_STEP))
        raise MaskloopError(
            f"--imgsz must be a multiple of {SIZE_STEP} from {SMALLEST_IMGSZ} to {LARGEST_IMGSZ}; "
            f"try {nearest}."
        )
    min_score = PAPERS_MIN_SCORE if settings.paper_recipe else DEFAULT_MIN_SCORE
    return SegmenterConfig(
        settings.model, variant, (), imgsz, Tiling(), 0.0 if architecture.semantic else min_score
    )


def _imgsz_for_objects(tiling: Tiling) -> int:
    """Return the size that shows small objects well, but enlarges no tile."""
    if not (tiling.tile_hw and tiling.object_share):
        return CPU_IMGSZ
    object_px, side = tiling.object_share * math.sqrt(math.prod(tiling.tile_hw)), max(tiling.tile_hw)
    wanted = min(side * _TYPICAL_OBJECT_PX / object_px, side, LARGEST_CPU_IMGSZ)
    return SIZE_STEP * round(wanted / SIZE_STEP)


def _plan(
    training: Dataset,
    validation: tuple[Sample, ...],
    config: SegmenterConfig,
    settings: TrainingSettings,
    devices: tuple[torch.device, ...],
    work: Path,
    progress: Progress,
) -> TrainingPlan:
    tiles = prepare_tiles(training.samples, config, work / "tiles.bin", progress)
    method = method_of(config.model)
    on_gpu, fine_tuning = devices[0].type == "cuda", bool(settings.start_from)
    situation = Situation(
        len(tiles), on_gpu, fine_tuning, settings.pretrained, config.imgsz, large_object_px(tiles)
    )
    recipe = method.paper_recipe if settings.paper_recipe else method.default_recipe(situation)
    recipe = _adjusted(recipe, settings)
    height, width = (min(side, recipe.crop_px or side) for side in typical_hw(tiles))
    batches = Batches(
        tiles, config.classes, (height, width), recipe.augmentation, recipe.objective, settings.seed
    )
    return TrainingPlan(config, recipe, batches, validation, devices, work / "checkpoint.pt")


def _adjusted(recipe: Recipe, settings: TrainingSettings) -> Recipe:
    phases = tuple(replace(phase, batch=settings.batch or phase.batch) for phase in recipe.phases)
    return replace(recipe, epochs=settings.epochs or recipe.epochs, phases=phases)


def _start_or_resume(
    plan: TrainingPlan, settings: TrainingSettings, parent: Parent | None, say: Callable[[str], None]
) -> None:
    labels = [tile.instances for tile in plan.batches.tiles]
    description = repr((plan.config, plan.recipe, replace(settings, device=""), labels))
    fingerprint = hashlib.sha256(description.encode()).hexdigest()
    if plan.checkpoint.exists() and (saved := Checkpoint.load(plan.checkpoint)).step:
        if saved.fingerprint != fingerprint:
            raise MaskloopError(
                f"{plan.checkpoint.parent} is from a training with other settings or data; repeat that "
                "command to resume it, or delete the folder to start afresh."
            )
        say(f"Resuming after {len(saved.history)} of {plan.recipe.epochs} epochs")
        return
    torch.manual_seed(settings.seed)
    network, method = plan.config.build_network(), method_of(plan.config.model)
    if method.initialise and not settings.paper_recipe:
        method.initialise(network)
    if parent:
        loaded, layers = parent.load_into(network, plan.config)
        say(f"Loaded {loaded} of {layers} layers from {parent.path}")
    elif settings.pretrained and method.load_pretrained:
        method.load_pretrained(network)
    Checkpoint(fingerprint, network.state_dict()).save(plan.checkpoint)


def _finish(plan: TrainingPlan, folder: Path, shown: tuple[Sample, ...]) -> Run:
    config = plan.config
    network = config.build_network()
    network.load_state_dict(Checkpoint.load(plan.checkpoint).weights)
    runtime = PyTorchRuntime(network.to(plan.devices[0]))
    if not config.semantic:
        matches = Matches.of(compare(Predictor(config, runtime), plan.validation))
        config = replace(config, min_score=matches.best(config.min_score).threshold)
    plots.plot_predictions(Predictor(config, runtime), shown, private_folder(folder) / "predictions.jpg")
    run = Run(folder, config)
    run.save(network)
    return run
