"""What pre-labels a project: its serving model, or a trained one that the operator names."""

from functools import lru_cache
from pathlib import Path

from maskloop.api.loading import load, stored_version
from maskloop.loop.model import Model
from maskloop.service.context import Project
from maskloop.settings import Settings
from maskloop.studio.api import Json
from maskloop.studio.connect import TITLE
from maskloop.studio.predictions import as_prediction, imported_prediction
from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import LabelConfig
from maskloop_models.detectors.catalog import check_detector

NO_MODEL_VERSION = f"{TITLE}-round-0"


def check_models(settings: Settings) -> None:
    """Refuse at the start what could only ever fail in the background."""
    if settings.prelabeller:
        stored_version(settings.prelabeller)
    else:
        check_detector(settings.detector)


def model_version(project: Project) -> str:
    """Name the pre-labeller without loading it. Label Studio asks again for predictions of other names."""
    if folder := project.settings.prelabeller:
        return f"{TITLE}-run-{folder.resolve().name}-{stored_version(folder)}"
    serving = project.registry.serving_round()
    return _round_version(serving.number if serving else 0)


def prelabel(project: Project, task: Json, config: LabelConfig) -> Json | None:
    """Return the task's prediction, or None while there is nothing to predict with."""
    if imported := imported_prediction(task, model_version(project)):
        return imported
    version, model = prelabeller(project, config)
    if model is None:
        return None
    found = {index: model.predict(path) for index, path in project.studio.task_images(task, config).items()}
    return as_prediction(
        {index: (each.sample.size_hw, each) for index, each in found.items()}, config, version
    )


def prelabeller(project: Project, config: LabelConfig) -> tuple[str, Model | None]:
    """Return a model with its own version, even if a round is published meanwhile."""
    version = model_version(project)
    if folder := project.settings.prelabeller:
        model = _load(folder, version)
        if not any(config.offers(config.current_name(name)) for name in model.classes):
            raise MaskloopError(
                f"{folder} finds {', '.join(model.classes)}; add those classes to the project."
            )
        return version, model
    if version != NO_MODEL_VERSION and (serving := project.registry.serving(project.encoders())):
        return _round_version(serving[0].number), serving[1]
    return version, None


def _round_version(number: int) -> str:
    return f"{TITLE}-round-{number}"


@lru_cache(maxsize=1)
def _load(folder: Path, version: str) -> Model:
    return load(folder)
