"""How the project in our own Label Studio was started, so that a bare `up` resumes it."""

from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from pydantic import Field

from maskloop.launch.folders import ImageFolder
from maskloop.records import Record
from maskloop.studio.catalog import TILES_FOLDER, Catalog, ServedImages, Shown
from maskloop.studio.fingerprint import fingerprint
from maskloop.workspace import Workspace
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.placement import read_placement
from maskloop_core.progress import Progress


class OwnProject(Record):
    version: Literal[1, 2] = 2  # type: ignore[assignment]

    id: int
    root: Path | None = None  # the document root at the last start, which tells how the workspace has moved
    image_folders: list[ImageFolder] = Field(default_factory=list)
    bands: Bands | None = ()  # None if version 1 left no trace of them
    detector: str = "default"
    prelabeller: Path | None = None
    urls: list[str] = Field(default_factory=list, exclude=True)  # version 1's only record of the images

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.studio / "project.json"


def saved_project(workspace: Workspace) -> OwnProject | None:
    return OwnProject.load(OwnProject.path(workspace))


def upgrade(project: OwnProject, workspace: Workspace, progress: Progress) -> None:
    """Version 1 knew its images by path alone. Take each to be the file that is at its path today."""
    if project.version == 2:
        return
    served, catalog = ServedImages(workspace.served_images.absolute()), Catalog()
    project.bands = None
    for done, url in enumerate(sorted(project.urls)):
        progress("Recording what each task shows", done, len(project.urls))
        name = unquote(url.partition("?d=")[2])
        path, is_tile = served.root / name, name.startswith(f"{TILES_FOLDER}/")
        catalog.images[name] = Shown(
            fingerprint(path) if path.is_file() else "", name, "" if is_tile else name
        )
        if is_tile and not project.bands and path.is_file() and (placement := read_placement(path)):
            project.bands = placement.source.bands
    project.image_folders = [
        ImageFolder(link=link.name, path=link.readlink() if link.is_symlink() else link)
        for link in sorted(served.root.glob("*"))
        if link.name != TILES_FOLDER and (link.is_symlink() or link.is_dir())
    ]
    catalog.save(served.catalog_path)
    project.version = 2
    project.save(OwnProject.path(workspace))
