"""The model of the project that `up` made, for a command that may run while `up` does not."""

from collections.abc import Sequence
from pathlib import Path

from maskloop.launch.own_project import saved_project
from maskloop.launch.up import with_models
from maskloop.loop.config import CONFIG_FILE, ModelConfig
from maskloop.loop.registry import Registry
from maskloop.service.context import Project
from maskloop.service.job import Job, JobKind
from maskloop.service.jobs.rounds import train
from maskloop.service.schedule import Trained
from maskloop.settings import Settings
from maskloop.studio.labels import LabelledTask
from maskloop.studio.project import StudioProject
from maskloop.workspace import Workspace
from maskloop_core.progress import Progress


def bring_up_to_date(
    studio: StudioProject, settings: Settings, tasks: Sequence[LabelledTask], progress: Progress
) -> Path:
    """Train the round that Ctrl-C may have cut off, and return what `maskloop.load` then takes.

    Any other project is left to its worker, whose settings are not known here.
    """
    workspace = Workspace(settings.workspace)
    if (own := saved_project(workspace)) is None or own.id != studio.key.id:
        return workspace.root
    settings = with_models(settings, own.detector, own.prelabeller)
    if settings.prelabeller:
        return settings.prelabeller
    folder = workspace.project(studio.key)
    trained, registry = Trained.load_if_sound(folder.trained) or Trained(), Registry(folder.rounds)
    if trained.annotations != {task.id: task.annotation for task in tasks if task.samples}:
        serving = registry.serving_round()
        if serving and (config := ModelConfig.load(registry.model_folder(serving) / CONFIG_FILE)):
            settings = settings.model_copy(update={"sam2": config.sam2})
        project = Project(studio, folder, registry, settings)
        train(project, Job(kind=JobKind.QUICK_ROUND, project=studio.key), progress)
    return workspace.root
