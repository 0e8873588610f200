"""The jobs that train a project."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from maskloop.api.encoders import load_encoders
from maskloop.embeddings import Encoders
from maskloop.loop.round import Effort
from maskloop.service.context import Project
from maskloop.service.job import Job, JobKind
from maskloop.service.jobs.upkeep import follow_labels
from maskloop.service.schedule import Trained, TrainingState, due_round
from maskloop.settings import Settings
from maskloop.studio.labels import LabelledTask, training_set
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.progress import Progress, silent
from maskloop_models.detectors.catalog import build_detector

log = logging.getLogger(__name__)


def read_training_state(
    project: Project, tasks: Sequence[LabelledTask], config: LabelConfig, encoders: Encoders
) -> TrainingState:
    labelled = training_set(tasks, config)
    return TrainingState(
        annotations={task.id: task.annotation for task in tasks if task.samples},
        has_objects=any(sample.instances for sample in labelled.samples),
        changed_at=max((datetime.fromisoformat(task.changed_at) for task in tasks), default=None),
        trained=Trained.load_if_sound(project.folder.trained) or Trained(),
        recipe=_recipe(project, labelled.classes, encoders),
        serving=_serving(project),
        requested=project.folder.round_requested.exists(),
        batch=project.settings.batch,
        trains_detector=project.settings.prelabeller is None,
    )


def load_training(settings: Settings, workspace: Workspace, progress: Progress = silent) -> Sequence[str]:
    """Import PyTorch and the detector, which takes seconds, and return the features that it needs."""
    import torchvision.ops  # noqa: F401  (the loss needs it, and it brings what the optimisers import)

    import maskloop.loop.train  # noqa: F401

    return build_detector(settings.detector, load_encoders(settings, workspace, progress).sam2.device).needs


def warm_up(project: Project, job: Job, progress: Progress) -> list[Job]:
    needs = load_training(project.settings, project.workspace, progress)
    project.encoders().prepare([], needs, progress)
    return []


def train(project: Project, job: Job, progress: Progress) -> list[Job]:
    """Train a round if it is still due. A project trains one at a time, so this may have to wait."""
    with project.registry.training_lock():
        config, encoders = project.studio.config(), project.encoders(progress)
        tasks = project.studio.labels(config, progress, thorough=True)
        follow_labels(project, tasks, config)
        state = read_training_state(project, tasks, config, encoders)
        if due_round(state, datetime.now(UTC)) is not job.kind:
            return []
        project.folder.round_requested.unlink(missing_ok=True)
        effort = Effort.THOROUGH if job.kind is JobKind.THOROUGH_ROUND else Effort.QUICK
        run_round(project, state, training_set(tasks, config), encoders, effort, progress)
    return [Job(kind=JobKind.SYNC, project=project.key)]


def run_round(
    project: Project,
    state: TrainingState,
    labelled: Dataset,
    encoders: Encoders,
    effort: Effort,
    progress: Progress,
) -> None:
    from maskloop.loop.decoder_tuning import tune
    from maskloop.loop.train import train_round

    registry, trained = project.registry, state.trained.model_copy()
    if effort is Effort.THOROUGH and state.is_tuning_due:
        tune(registry, labelled, encoders, detector=project.settings.detector, progress=progress)
        trained.tuned_tasks = len(state.annotations)
        trained.save(project.folder.trained)  # the round that follows may have to give way
    if state.trains_detector:
        detector = project.settings.detector
        result = train_round(
            registry, labelled, encoders, detector=detector, effort=effort, progress=progress
        )
        log.info(
            "Project %d, round %d (labelled images: %d): %s",
            project.key.id,
            result.number,
            result.images,
            result.reason,
        )
    if effort is Effort.THOROUGH:
        trained.thorough_labels, trained.thorough_tasks = state.digest, len(state.annotations)
    trained.annotations, trained.serving = dict(state.annotations), _serving(project)
    trained.recipe = _recipe(project, labelled.classes, encoders)
    trained.save(project.folder.trained)


def _recipe(project: Project, classes: Sequence[str], encoders: Encoders) -> str:
    tuning = project.registry.decoders.last_tuning()
    decoder = [f"decoder {tuning.serving}"] if tuning and tuning.serving else []
    return repr((sorted(classes), project.settings.detector, encoders.sam2.encoder.key, *decoder))


def _serving(project: Project) -> int | None:
    serving = project.registry.serving_round()
    return serving.number if serving else None
