"""Every image of a project, labelled or not."""

from dataclasses import dataclass
from pathlib import Path

from maskloop.studio.images import image_urls
from maskloop.studio.project import StudioProject
from maskloop_core.errors import UnreadableImageError
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.tasks import image_name
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress


@dataclass(frozen=True)
class Inventory:
    paths: dict[str, Path]  # by the name that an export gives the image
    names: dict[int, list[str]]  # by task; none if an image of it cannot be had


def take_inventory(
    project: StudioProject, config: LabelConfig, notes: Notes, progress: Progress
) -> Inventory:
    inventory, unique = Inventory({}, {}), UniqueNames()
    tasks = list(project.tasks.find_all(fields="id,data"))
    for done, task in enumerate(tasks):
        progress("Gathering the images", done, len(tasks))
        inventory.names[task["id"]] = []
        try:
            names = [
                unique.claim(image_name(task, url))
                for url in image_urls(task, config.image.data_key).values()
            ]
            inventory.paths.update(zip(names, project.task_images(task, config).values(), strict=True))
        except UnreadableImageError as error:
            notes.left_out("unreadable image", error)
        else:
            inventory.names[task["id"]] = names
    return inventory


def count_tasks(project: StudioProject) -> tuple[int, int]:
    """Return the number of tasks and the newest one's id. One of them moves whenever tasks come or go."""
    newest, count = project.tasks.find(fields="id", order="-tasks:id", limit=1)
    return count, newest[0]["id"] if newest else 0
