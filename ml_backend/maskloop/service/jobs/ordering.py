"""The informative order: which of a project's untouched tasks the label stream should serve next."""

import random
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from maskloop.service.context import Resources
from maskloop.service.jobs.job import Job
from maskloop.service.jobs.preparing import queue_upcoming
from maskloop.service.jobs.rounds import giving_way
from maskloop.service.prelabelling import task_images
from maskloop.studio.api import Json, Studio
from maskloop.studio.predictions import UNTOUCHED
from maskloop.workspace import ProjectKey
from maskloop_core.errors import UnreadableImageError
from maskloop_core.label_studio.config import parse_config
from maskloop_core.progress import Progress

_CANDIDATES_PER_PLACE = 4
_IDS_PER_REQUEST = 300


def rank_candidates(resources: Resources, job: Job, progress: Progress) -> None:
    """Pick the next tasks from a random few of the untouched ones: the most informative and varied first."""
    key, ahead = job.project_key, resources.settings.ahead
    task_ids = random_untouched_images(resources, key, _CANDIDATES_PER_PLACE * ahead)
    config = parse_config(resources.studio.project(key.id)["label_config"])
    labelled = [sample.path for task in resources.labels(key).refresh(config) for sample in task.samples]
    best = resources.loop(key).rank(list(task_ids), labelled, ahead, giving_way(resources, job, progress))
    queue_upcoming(resources, key, list(dict.fromkeys(task_ids[path] for path in best)), ranked=True)


def random_untouched_images(resources: Resources, project: ProjectKey, tasks: int) -> dict[Path, int]:
    """Return the readable images of that many untouched tasks, each with its task's id."""
    config = parse_config(resources.studio.project(project.id)["label_config"])
    task_ids: dict[Path, int] = {}
    for task in _candidates(resources.studio, project, tasks):
        with suppress(UnreadableImageError):
            for path in task_images(resources, project, task, config).values():
                task_ids.setdefault(path, task["id"])
    return task_ids


def _candidates(studio: Studio, project: ProjectKey, count: int) -> list[Json]:
    """Return the first untouched tasks of one fixed shuffle, so that most are encoded from the last time."""
    newest, total = studio.find_tasks(project.id, fields="id", order="-tasks:id", limit=1)
    shuffled = _shuffled_ids(studio, project, total, newest[0]["id"]) if newest else []
    found: dict[int, Json] = {}
    for start in range(0, len(shuffled), _IDS_PER_REQUEST):
        ids = shuffled[start : start + _IDS_PER_REQUEST]
        tasks, _ = studio.find_tasks(project.id, *UNTOUCHED, fields="id,data", among=ids, limit=len(ids))
        page = {task["id"]: task for task in tasks}
        found |= {id: page[id] for id in ids if id in page}
        if len(found) >= count:
            break
    return list(found.values())[:count]


@lru_cache(maxsize=8)
def _shuffled_ids(studio: Studio, project: ProjectKey, *state: int) -> list[int]:
    """List the task ids once for each `state` of the project."""
    ids = (task["id"] for task in studio.all_tasks(project.id, fields="id"))
    return sorted(ids, key=lambda id: random.Random(id).random())
