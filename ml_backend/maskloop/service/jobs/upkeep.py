"""Keeping a project's models and its list of problems true to what Label Studio holds now."""

import logging
import random
from collections.abc import Sequence

from maskloop.service.context import Project
from maskloop.service.schedule import Trained
from maskloop.service.status.notes import TASK_TOPIC
from maskloop.studio.labels import LabelledTask, label_problems
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_rgb
from maskloop_core.label_studio.config import LabelConfig

log = logging.getLogger(__name__)

_IMAGES_RETRIED = 10
_THUMBNAIL_PX = 64


def follow_labels(project: Project, tasks: Sequence[LabelledTask], config: LabelConfig) -> None:
    """Give the models the classes' new names, or retire them if all that they learned from is deleted.

    The caller holds the training lock.
    """
    project.registry.rename_classes(dict(config.renames))
    trained = Trained.load_if_sound(project.folder.trained) or Trained()
    learned = {stamp.partition(" ")[0] for stamp in trained.annotations.values()}
    if learned and learned.isdisjoint(task.annotation.partition(" ")[0] for task in tasks):
        if kept := project.registry.start_afresh():
            log.info(
                "All annotations of project %d were deleted, so it starts afresh. Its last model is %s.",
                project.key.id,
                kept,
            )
        project.folder.trained.unlink()


def update_problems(project: Project, tasks: Sequence[LabelledTask], config: LabelConfig) -> None:
    """Report on the labels, and try again the images that could not be read."""
    problems = project.folder.problems
    problems.report("labels", label_problems(tasks, config))
    topics = [topic for topic in problems.by_topic() if topic.startswith(TASK_TOPIC)]
    ids = [int(topic.removeprefix(TASK_TOPIC)) for topic in random.sample(topics, len(topics))]
    for start in range(0, len(ids), _IMAGES_RETRIED):
        batch = ids[start : start + _IMAGES_RETRIED]
        solved = set(batch) - _still_unreadable(project, batch, config)
        for task_id in solved:
            problems.clear(f"{TASK_TOPIC}{task_id}")
        if not solved:  # images come back together, as when a disk is plugged in
            return


def _still_unreadable(project: Project, task_ids: Sequence[int], config: LabelConfig) -> set[int]:
    unreadable = set()
    for task in project.studio.tasks.find(fields="id,data", among=task_ids, limit=len(task_ids))[0]:
        try:
            for path in project.studio.task_images(task, config).values():
                read_rgb(path, at_least_px=_THUMBNAIL_PX)
        except UnreadableImageError:
            unreadable.add(task["id"])
    return unreadable
