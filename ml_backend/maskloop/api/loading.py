"""Opening a trained model: a saved one, a segmenter's run, or the one that serves a workspace."""

from pathlib import Path

from maskloop.loop.config import CONFIG_FILE, ModelConfig
from maskloop.loop.model import Model
from maskloop.workspace import ProjectFolder, Workspace
from maskloop_core.errors import MaskloopError


def load(
    path: str | Path,
    *,
    project: int | None = None,
    device: str | None = None,
    runtime: str = "auto",
    streams: int = 1,
) -> Model:
    """Open a folder that `Model.save` or `maskloop train` wrote, or a workspace.

    `project` chooses among a workspace's projects. `runtime` and `streams` are a segmenter's: see
    `maskloop_models.load`.
    """
    folder = Path(path)
    if (folder / CONFIG_FILE).is_file():
        return _loop_model(folder, None, device)
    if (workspace := Workspace(folder)).state.is_dir():
        return _loop_model(_serving_folder(workspace, project), workspace, device)
    from maskloop.inference.segmenter import SegmenterModel

    _require_run(folder)
    return SegmenterModel.load(folder, runtime, streams)


def stored_version(folder: Path) -> str:
    """Tell saved models and runs apart by their content, without loading them."""
    if config := ModelConfig.load(folder / CONFIG_FILE):
        return config.digest
    from maskloop.inference.segmenter import run_digest

    _require_run(folder)
    return run_digest(folder)


def _require_run(folder: Path) -> None:
    from maskloop_models.segmenters.run import CONFIG_FILE as RUN_FILE

    if not (folder / RUN_FILE).is_file():
        raise MaskloopError(
            f"{folder} holds no model; give a saved model, a workspace, or the folder of a finished "
            "`maskloop train`. An interrupted training goes on when its command is repeated."
        )


def _loop_model(folder: Path, workspace: Workspace | None, device: str | None) -> Model:
    from maskloop.api.encoders import load_encoders
    from maskloop.loop.loop_model import DamagedModelError, LoopModel
    from maskloop.settings import load_settings

    if (config := ModelConfig.load(folder / CONFIG_FILE)) is None:
        raise DamagedModelError(folder)
    settings = load_settings(device=device)
    if "sam2" not in settings.model_fields_set:
        settings = settings.model_copy(update={"sam2": config.sam2})
    return LoopModel.load(folder, load_encoders(settings, workspace))


def _serving_folder(workspace: Workspace, project_id: int | None) -> Path:
    from maskloop.loop.registry import Registry

    registry = Registry(_chosen_project(workspace, project_id).rounds)
    if (record := registry.serving_round()) is None:
        raise MaskloopError(
            f"{workspace.root} has no model yet; submit a labelled image, and wait for its round."
        )
    return registry.model_folder(record)


def _chosen_project(workspace: Workspace, project_id: int | None) -> ProjectFolder:
    projects = workspace.projects()
    if len(chosen := [each for each in projects if project_id in (None, each.key.id)]) == 1:
        return chosen[0]
    if not projects:
        raise MaskloopError(f"{workspace.root} has no project; start one with `maskloop up`.")
    ids = ", ".join(str(each.key.id) for each in projects)
    raise MaskloopError(f"Name one of the projects in {workspace.root}: {ids}.")
