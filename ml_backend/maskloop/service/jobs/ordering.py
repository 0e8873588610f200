"""The informative order: which of a project's untouched tasks the label stream should serve next."""

from contextlib import suppress
from pathlib import Path

from maskloop.service.context import Resources
from maskloop.service.jobs.job import Job
from maskloop.service.jobs.preparing import queue_upcoming
from maskloop.service.jobs.rounds import giving_way
from maskloop.workspace import ProjectKey
from maskloop_core.errors import UnreadableImageError
from maskloop_core.progress import Progress

_CANDIDATES_PER_PLACE = 4


def rank_candidates(resources: Resources, job: Job, progress: Progress) -> None:
    """Pick the next tasks from a random few of the untouched ones: the most informative and varied first."""
    key, ahead = job.project_key, resources.settings.ahead
    task_ids = random_untouched_images(resources, key, _CANDIDATES_PER_PLACE * ahead)
    project = resources.access.project(key)
    labelled = [sample.path for task in project.labels(project.config()) for sample in task.samples]
    best = resources.loop(key).rank(list(task_ids), labelled, ahead, giving_way(resources, job, progress))
    queue_upcoming(resources, key, list(dict.fromkeys(task_ids[path] for path in best)), ranked=True)


def random_untouched_images(resources: Resources, key: ProjectKey, tasks: int) -> dict[Path, int]:
    """Return the readable images of that many untouched tasks, each with its task's id."""
    project = resources.access.project(key)
    config = project.config()
    task_ids: dict[Path, int] = {}
    for task in project.random_untouched_tasks(tasks):
        with suppress(UnreadableImageError):
            for path in project.task_images(task, config).values():
                task_ids.setdefault(path, task["id"])
    return task_ids
