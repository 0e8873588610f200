"""What pre-labels a project: its serving round, or a trained segmenter if the operator names one."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import maskloop_models
from maskloop.loop.history import serving_round
from maskloop.service.context import Resources
from maskloop.studio.api import Json
from maskloop.studio.connect import TITLE
from maskloop.studio.predictions import as_prediction
from maskloop.studio.task_labels import IMPORTED
from maskloop.workspace import ProjectKey
from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.images import read_size_hw
from maskloop_core.label_studio.config import LabelConfig

NO_MODEL_VERSION = f"{TITLE}-round-0"
Label = Callable[[Path], Sequence[Instance]]
_load_run = lru_cache(maxsize=1)(maskloop_models.load)


def model_version(resources: Resources, project: ProjectKey) -> str:
    """Name the pre-labeller without loading it. Label Studio asks again for predictions of other names."""
    if run := resources.settings.prelabeller:
        return f"{TITLE}-run-{run.resolve().name}"
    serving = serving_round(resources.workspace.project(project).rounds)
    return f"{TITLE}-round-{serving.number}" if serving else NO_MODEL_VERSION


def has_close_ups(resources: Resources, project: ProjectKey) -> bool:
    """The project's objects fill much of the frame, so clicks need no tiles."""
    serving = serving_round(resources.workspace.project(project).rounds)
    return bool(serving and serving.close_ups)


def prelabel(resources: Resources, project: ProjectKey, task: Json, config: LabelConfig) -> Json | None:
    """Return the task's prediction, or None while there is nothing to predict with."""
    version = model_version(resources, project)
    if version == NO_MODEL_VERSION or (label := _prelabeller(resources, project, config)) is None:
        # The label stream shows the current version alone, so `maskloop import`'s are handed back under it.
        imported = [each for each in task["predictions"] if each.get("model_version") == IMPORTED]
        return {"result": imported[-1].get("result", []), "model_version": version} if imported else None
    paths = resources.access.project(project).task_images(task, config)
    return as_prediction({i: (read_size_hw(path), label(path)) for i, path in paths.items()}, config, version)


def _prelabeller(resources: Resources, project: ProjectKey, config: LabelConfig) -> Label | None:
    if run := resources.settings.prelabeller:
        predictor = _load_run(run)
        if set(predictor.config.classes).isdisjoint(config.classes):
            raise MaskloopError(
                f"{run} finds {', '.join(predictor.config.classes)}; add those classes to the project."
            )
        return predictor.predict
    labeller = resources.loop(project).serving()
    return labeller.label if labeller else None
