"""Making the project in our own Label Studio, or joining the one that the workspace has."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from maskloop.demo import DEMO_CLASSES, make_demo
from maskloop.launch.images import update_images
from maskloop.launch.own_project import OwnProject, saved_project, upgrade
from maskloop.settings import Settings
from maskloop.studio.api import Studio
from maskloop.studio.catalog import Catalog, ServedImages
from maskloop.studio.project_settings import (
    ProjectSettings,
    change_settings,
    create_project,
    find_settings,
)
from maskloop.studio.templates import add_classes, label_config
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.bands import Bands
from maskloop_core.images.gathering import find_media
from maskloop_core.label_studio.config import parse_config
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

_NEEDS_CLASSES = "A new project needs its classes; pass them as in --labels banana,weed."


@dataclass(frozen=True)
class UpOptions:
    """What the user has asked for this time. The rest stays as the project was started."""

    folder: Path | None = None  # or a single file
    classes: Sequence[str] = ()
    config: str | None = None  # in place of `classes` and `shape`
    shape: str | None = None
    order: str | None = None
    bands: Bands = ()
    title: str = "Synthetic demo"


def checked(options: UpOptions, earlier: OwnProject | None, workspace: Workspace) -> UpOptions:
    """Refuse what is wrong before anything starts. A new project without a folder gets the demo set."""
    if options.config is not None:
        config = parse_config(options.config)
        options = replace(
            options, classes=config.classes, shape=options.shape or config.require_output().shape
        )
        if options.shape != config.require_output().shape:
            raise MaskloopError("--shape differs from the shape in --config; leave it out.")
    else:
        label_config(options.classes)  # refuses a name that Label Studio would misread
    if options.folder is not None:
        if earlier is None and options.config is None and not options.classes:
            raise MaskloopError(_NEEDS_CLASSES)
        if earlier and not options.folder.exists():
            raise MaskloopError(
                f"{options.folder} does not exist. If you have moved or renamed it, give its new path."
            )
        if not find_media(options.folder, notes := Notes()):
            cause = f"{options.folder} holds no images; give photos, TIFFs or videos."
            raise MaskloopError(" ".join([cause, *notes.sentences()]))
        return replace(options, title=options.folder.resolve().name)
    if earlier is None:
        make_demo(demo := workspace.studio / "synthetic-demo")
        return replace(options, folder=demo, classes=options.classes or DEMO_CLASSES)
    return options


def set_up_project(
    studio: Studio, settings: Settings, options: UpOptions, progress: Progress
) -> tuple[int, int]:
    """Join the workspace's project or make it, and return its id and the number of new tasks."""
    workspace = Workspace(settings.workspace)
    project = saved_project(workspace) or OwnProject(id=0)
    upgrade(project, workspace, progress)
    catalog_path = ServedImages(workspace.served_images).catalog_path
    catalog = Catalog.load(catalog_path) or Catalog()
    if options.bands and options.bands != project.bands:
        if project.bands is not None and any(shown.is_tile for shown in catalog.images.values()):
            current = ",".join(map(str, project.bands)) or "of the files' own choice"
            raise MaskloopError(
                f"The project shows its rasters in the bands {current}, and one model cannot learn from two "
                "choices; resume it without --bands, or pass --workspace to start another."
            )
        project.bands = options.bands
    if project.id and (present := find_settings(studio, project.id)):
        _join(studio, present, options)
        log.info(
            "Joining %s, in %s. For a new project, pass another --workspace.", present.name, workspace.root
        )
    elif options.config is None and not options.classes:
        raise MaskloopError(f"Project {project.id} has been deleted in Label Studio. {_NEEDS_CLASSES}")
    else:
        catalog.waiting = set(catalog.images)
        catalog.save(catalog_path)
        config = options.config or label_config(options.classes, options.shape or "polygon")
        project.id = create_project(studio, f"{options.title} (maskloop)", config)
    project.detector, project.prelabeller = settings.detector, settings.prelabeller
    project.save(OwnProject.path(workspace))
    return project.id, update_images(studio, workspace, project, catalog, options.folder, progress)


def _join(studio: Studio, present: ProjectSettings, options: UpOptions) -> None:
    config = present.config
    if options.shape and options.shape != (shape := config.require_output().shape):
        raise MaskloopError(
            f"The masks of {present.name}, have the shape {shape}, not {options.shape}; resume it without "
            "that, or pass --workspace to start another."
        )
    if new := [name for name in options.classes if config.current_name(name) not in config.classes]:
        change_settings(studio, present.key.id, label_config=add_classes(present.label_config, new))
        log.info("Added the classes %s.", ", ".join(new))
