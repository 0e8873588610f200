"""The project in our own Label Studio, and the tasks that show the user's images in place."""

import logging
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from urllib.parse import quote

from maskloop.records import Record
from maskloop.studio.api import Studio, StudioError
from maskloop.studio.project_settings import change_settings, create_project, read_settings
from maskloop.studio.storages import allow_reading
from maskloop.studio.tasks import Tasks
from maskloop.studio.templates import add_classes
from maskloop.workspace import Workspace
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.viewable import viewable_images
from maskloop_core.images import find_images
from maskloop_core.label_studio.config import parse_config
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

_TASKS_PER_IMPORT = 2000
_TILES_FOLDER = "maskloop-tiles"


class OwnProject(Record):
    id: int
    folders: list[Path]  # so that a bare `up` finds their new images
    urls: set[str]  # every image ever added, so that a deleted task stays deleted


def saved_project(workspace: Workspace) -> OwnProject | None:
    return OwnProject.load(workspace.studio / "project.json")


def ensure_project(studio: Studio, workspace: Workspace, title: str, config: str | None) -> OwnProject:
    """Resume the workspace's project, adding any classes of `config` that it lacks, or else create it."""
    project = saved_project(workspace)
    if project is not None:
        try:
            current = read_settings(studio, project.id).label_config
        except StudioError as error:
            if error.status != 404 or config is None:
                raise
        else:
            extended = add_classes(current, parse_config(config).classes) if config else current
            if extended != current:
                change_settings(studio, project.id, label_config=extended)
            return project
    assert config
    project = OwnProject(
        id=create_project(studio, title, config), folders=project.folders if project else [], urls=set()
    )
    project.save(workspace.studio / "project.json")
    return project


def add_images(
    studio: Studio,
    workspace: Workspace,
    project: OwnProject,
    folders: Sequence[Path],
    bands: Bands,
    progress: Progress,
) -> int:
    """Make a task for each image of the folders that never had one, and return how many."""
    urls = [
        url for folder in folders for url in _serve(studio, workspace, project.id, folder, bands, progress)
    ]
    project.folders = list(dict.fromkeys([*project.folders, *folders]))
    new = [url for url in dict.fromkeys(urls) if url not in project.urls]
    tasks = Tasks(studio, project.id)
    if new:
        # The record is saved last, so after a kill Label Studio may hold more than it says.
        key = read_settings(studio, project.id).config.image.data_key
        present = {str(task["data"].get(key)) for task in tasks.find_all(fields="id,data")}
        new = [url for url in new if url not in present]
    for start in range(0, len(new), _TASKS_PER_IMPORT):
        progress("Adding images", start, len(new))
        tasks.add([{"data": {key: url}} for url in new[start : start + _TASKS_PER_IMPORT]])
    project.urls.update(urls)
    project.save(workspace.studio / "project.json")
    return len(new)


def _serve(
    studio: Studio, workspace: Workspace, project_id: int, folder: Path, bands: Bands, progress: Progress
) -> list[str]:
    """Serve a folder's images, TIFFs as tiles that browsers can show, and return their URLs."""
    link, tiles = _link(workspace, folder), workspace.served_images.absolute() / _TILES_FOLDER
    own_files = workspace.root.resolve()
    served = []
    for path in find_images(link):
        if own_files.is_relative_to(folder) and (folder / path.relative_to(link)).is_relative_to(own_files):
            continue  # the workspace lies inside the folder
        try:
            served += viewable_images(path, tiles, progress, bands)
        except UnreadableImageError as error:
            log.warning("Left out: %s", error)
    for storage in (link, tiles):
        if storage.exists():
            allow_reading(studio, project_id, storage)
    return [f"/data/local-files/?d={quote(path.relative_to(link.parent).as_posix())}" for path in served]


def _link(workspace: Workspace, folder: Path) -> Path:
    """Link the folder into the document root, which holds nothing else. A moved folder keeps its name."""
    root = workspace.served_images.absolute()
    root.mkdir(parents=True, exist_ok=True)
    for link in root.iterdir():
        if link.resolve() == folder.resolve():
            return link
    names = (f"{folder.name}-{number}" if number > 1 else folder.name for number in count(1))
    link = next(root / name for name in names if not (root / name).exists())
    link.unlink(missing_ok=True)
    link.symlink_to(folder, target_is_directory=True)
    return link
