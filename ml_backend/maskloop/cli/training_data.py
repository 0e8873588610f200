"""What `train` learns from: datasets, a workspace's project, and images that nobody has labelled."""

from collections.abc import Sequence
from pathlib import Path

from maskloop.api.teaching import TrainingData
from maskloop.inference.sources import find_sources
from maskloop.workspace import Workspace
from maskloop_core.dataset import Dataset
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import read_dataset
from maskloop_core.formats.reading import ReadingOptions, merge_datasets
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress


def read_training_data(
    paths: Sequence[Path],
    unlabelled: Path | None,
    project_id: int | None,
    options: ReadingOptions,
    notes: Notes,
    progress: Progress,
) -> TrainingData:
    """Unless `unlabelled` names others, the images to label are those of any workspace among the paths."""
    datasets, home = [], None
    images: dict[str, Path] = {}
    for path in paths:
        if (workspace := Workspace(path)).state.is_dir():
            dataset, own = _read_workspace(workspace, project_id, unlabelled is None, notes, progress)
            images, home = images | own, workspace
        else:
            dataset = read_dataset(path, notes=notes, progress=progress, **options)
        datasets.append(dataset)
    labelled = merge_datasets(datasets, notes=notes)
    if unlabelled:
        images = find_sources([unlabelled], unlabelled, notes)
    given = TrainingData.of(labelled, images, home, notes)
    if unlabelled and not given.unlabelled:
        raise MaskloopError(
            f"{unlabelled} holds no image that is still to be labelled; leave out --unlabelled."
        )
    return given


def _read_workspace(
    workspace: Workspace, project_id: int | None, with_images: bool, notes: Notes, progress: Progress
) -> tuple[Dataset, dict[str, Path]]:
    from maskloop.launch.reaching import open_project
    from maskloop.settings import load_settings
    from maskloop.studio.exporting import read_project
    from maskloop.studio.inventory import take_inventory

    with open_project(load_settings(workspace=workspace.root), project_id, progress) as project:
        # The teacher will label the other images, so they are not left out.
        labelled = read_project(project, name_unlabelled=not with_images, notes=notes, progress=progress)
        if not labelled.samples:
            raise MaskloopError(f"{workspace.root} has no submitted labels; label a few images first.")
        return labelled, take_inventory(
            project, project.config(), notes, progress
        ).paths if with_images else {}
