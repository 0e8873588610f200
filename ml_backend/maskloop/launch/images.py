"""Keeping a task in our own Label Studio for each of the user's images."""

import logging
import os
from collections.abc import Collection
from pathlib import Path

from maskloop.launch.folders import add_folder, images_of, relink
from maskloop.launch.own_project import OwnProject
from maskloop.launch.scanning import follow, scan
from maskloop.studio.api import Studio
from maskloop.studio.catalog import KEPT_FOLDER, TILES_FOLDER, Catalog, ServedImages, Shown, served_url
from maskloop.studio.connect import is_ours
from maskloop.studio.images import nested, value_at
from maskloop.studio.project_settings import (
    read_settings,
)
from maskloop.studio.storages import allow_reading
from maskloop.studio.tasks import Tasks
from maskloop.workspace import Workspace
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

_TASKS_PER_IMPORT = 2000


def update_images(
    studio: Studio,
    workspace: Workspace,
    project: OwnProject,
    catalog: Catalog,
    folder: Path | None,
    progress: Progress,
) -> int:
    """Follow the images that have moved, make a task for each new one, and return how many are new.

    The catalog is saved before Label Studio is changed, so a start after a kill finishes the work.
    """
    served, bands = ServedImages(workspace.served_images.absolute()), project.bands or ()
    root, before = served.root, dict(catalog.images)
    relink(project.image_folders, root.resolve(), project.root or root.resolve(), catalog, bands)
    if folder:
        add_folder(project.image_folders, folder.resolve(), root)
    project.root = root.resolve()
    project.save(OwnProject.path(workspace))

    links = [each.link for each in project.image_folders if (root / each.link).exists()]
    found = scan(workspace, links, bands, progress)
    at_hand = follow(catalog, found)
    for own in (TILES_FOLDER, KEPT_FOLDER):
        (root / own).mkdir(parents=True, exist_ok=True)
    allow_reading(
        studio,
        project.id,
        [Path(os.path.normpath(root / name)) for name in (*links, TILES_FOLDER, KEPT_FOLDER)],
    )

    sources = {shown.source for images in found for shown in images}
    replaced = {name for name in catalog.images.keys() - at_hand if catalog.images[name].source in sources}
    new = [name for name in catalog.images if name in catalog.waiting and name in at_hand]
    if replaced or new:
        settings = read_settings(studio, project.id)
        key = settings.config.image.data_key
        tasks = Tasks(studio, project.id, settings.evaluate_predictions_automatically)
        task_ids = {str(value_at(task["data"], key)): task["id"] for task in tasks.find_all(fields="id,data")}
        obsolete = _obsolete_tasks(tasks, catalog, replaced, task_ids)
        catalog.save(served.catalog_path)
        tasks.delete(obsolete)
        catalog.waiting.difference_update(new)
        new = [name for name in new if served_url(name) not in task_ids]
        for start in range(0, len(new), _TASKS_PER_IMPORT):
            progress("Adding images", start, len(new))
            tasks.add(
                [{"data": nested(key, served_url(name))} for name in new[start : start + _TASKS_PER_IMPORT]]
            )
        catalog.save(served.catalog_path)
    elif catalog.images != before:
        catalog.save(served.catalog_path)
    _remove_recut_tiles(root, before.values(), catalog)
    _name_missing_folders(workspace, project, catalog, links)
    return len(new)


def _obsolete_tasks(
    tasks: Tasks, catalog: Catalog, replaced: Collection[str], task_ids: dict[str, int]
) -> list[int]:
    """Of the tasks whose file now holds other pixels, return those in which nobody has put any work."""
    names = {task_ids[served_url(name)]: name for name in replaced if served_url(name) in task_ids}
    obsolete = [
        task["id"]
        for task in tasks.read(list(names))
        if not (task["annotations"] or task["draft_exists"] or len(task["data"]) > 1)
        and all(is_ours(each["model_version"]) for each in task["predictions"])
    ]
    catalog.waiting.update(names[task_id] for task_id in obsolete)
    catalog.images |= {name: catalog.images[name]._replace(source="") for name in replaced}
    if names:
        log.warning(
            "%d images, such as %s, have been overwritten, and are added as new ones. Of their old tasks, "
            "%d were untouched and are removed; the others stay with the old pixels.",
            len(names),
            min(names.values()),
            len(obsolete),
        )
    return obsolete


def _remove_recut_tiles(root: Path, before: Collection[Shown], catalog: Catalog) -> None:
    """A raster whose metadata changed is cut again, and its tasks move on to the new tiles."""
    used = {shown.location for shown in catalog.images.values()}
    for shown in before:
        if shown.is_tile and shown.location not in used:
            (root / shown.location).unlink(missing_ok=True)


def _name_missing_folders(
    workspace: Workspace, project: OwnProject, catalog: Catalog, links: Collection[str]
) -> None:
    """Say which folders are away, and forget those whose images have all turned up elsewhere."""
    for folder in [each for each in project.image_folders if each.link not in links]:
        if not (images := images_of(folder, catalog)):
            project.image_folders.remove(folder)
            project.save(OwnProject.path(workspace))
            continue
        is_known = all(shown.fingerprint for shown in images)
        log.warning(
            "The folder %s is missing, with %d images. Their labels are safe. Put it back%s.",
            folder.path,
            len(images),
            ", or pass its new place to `maskloop up`" if is_known else " for one start; then it may move",
        )
