"""The informative order: which of a project's untouched tasks the label stream should serve next."""

from contextlib import suppress
from pathlib import Path

from maskloop.loop.active_learning import rank
from maskloop.service.context import Project
from maskloop.service.job import Job
from maskloop.service.jobs.preparing import preparing_version
from maskloop.service.schedule import preparing_jobs
from maskloop.studio.project import StudioProject
from maskloop_core.errors import UnreadableImageError
from maskloop_core.progress import Progress

_CANDIDATES_PER_PLACE = 4


def rank_candidates(project: Project, job: Job, progress: Progress) -> list[Job]:
    """Pick the next tasks from a random few of the untouched ones: the most informative and varied first."""
    studio, ahead, encoders = project.studio, project.settings.ahead, project.encoders()
    task_ids = _random_untouched_images(studio, _CANDIDATES_PER_PLACE * ahead)
    labelled = [sample.path for task in studio.labels(studio.config()) for sample in task.samples]
    best = rank(list(task_ids), labelled, ahead, encoders, project.registry.serving_model(encoders), progress)
    upcoming = list(dict.fromkeys(task_ids[path] for path in best))
    return list(preparing_jobs(project.key, upcoming, preparing_version(project, encoders), ranked=True))


def _random_untouched_images(studio: StudioProject, tasks: int) -> dict[Path, int]:
    """Return the readable images of that many untouched tasks, each with its task's id."""
    config = studio.config()
    task_ids: dict[Path, int] = {}
    for task in studio.random_untouched_tasks(tasks):
        with suppress(UnreadableImageError):
            for path in studio.task_images(task, config).values():
                task_ids.setdefault(path, task["id"])
    return task_ids
