"""One Label Studio project, as the jobs and the commands see it."""

import random
from collections.abc import Mapping, Sequence
from functools import cached_property
from http import HTTPStatus
from pathlib import Path

from maskloop.studio import connect, predictions
from maskloop.studio.api import Json, Studio, StudioError
from maskloop.studio.images import ImageFetcher, image_urls
from maskloop.studio.labels import LabelledTask, Labels
from maskloop.studio.project_settings import ProjectSettings, read_settings
from maskloop.studio.tasks import UNTOUCHED, Tasks
from maskloop.workspace import ProjectKey
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.progress import Progress, silent

_IDS_PER_REQUEST = 300


class StudioProject:
    """Keep one for each project, since it remembers the labels that it has read. Safe across threads."""

    def __init__(self, key: ProjectKey, images: ImageFetcher) -> None:
        self.key = key
        self.images = images
        self._shuffled: tuple[object, list[int]] = (None, [])

    @property
    def studio(self) -> Studio:
        return self.images.require_studio()

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self.studio, self.key.id)

    def settings(self) -> ProjectSettings:
        settings = read_settings(self.studio, self.key.id)
        self.tasks.listing_predicts = settings.evaluate_predictions_automatically
        return settings

    def settings_if_present(self) -> ProjectSettings | None:
        """Return None if the project was deleted. Another may have its id by now."""
        try:
            settings = self.settings()
        except StudioError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None
        return settings if settings.key == self.key else None

    def config(self) -> LabelConfig:
        return self.settings().config

    def task_images(self, task: Json, config: LabelConfig) -> dict[int | None, Path]:
        """Return a task's images by item index."""
        urls = image_urls(task, config.image.data_key)
        return {index: self.images.fetch(url, self.key, task["id"]) for index, url in urls.items()}

    def labels(
        self, config: LabelConfig, progress: Progress = silent, *, thorough: bool = False
    ) -> list[LabelledTask]:
        """Return the annotated tasks by id. With `thorough`, every image that failed is tried again."""
        return self._labels.refresh(config, progress, thorough=thorough)

    def upcoming_task_ids(self, count: int) -> tuple[list[int], int]:
        """Return the first tasks that nobody has submitted or skipped, and how many there are in all."""
        tasks, total = self.tasks.find(*UNTOUCHED, fields="id", limit=count)
        return [task["id"] for task in tasks], total

    def random_untouched_tasks(self, count: int) -> list[Json]:
        """Return the first untouched tasks of one fixed shuffle, so that most are those of the last time."""
        shuffled = self._shuffled_ids()
        found: dict[int, Json] = {}
        for start in range(0, len(shuffled), _IDS_PER_REQUEST):
            ids = shuffled[start : start + _IDS_PER_REQUEST]
            tasks, _ = self.tasks.find(*UNTOUCHED, fields="id,data", among=ids, limit=len(ids))
            page = {task["id"]: task for task in tasks}
            found |= {id: page[id] for id in ids if id in page}
            if len(found) >= count:
                break
        return list(found.values())[:count]

    def store_predictions(self, by_task: Mapping[int, Json]) -> None:
        predictions.store_predictions(self.tasks, by_task)

    def outdated_task_ids(self, version: str, limit: int) -> list[int]:
        return predictions.outdated_task_ids(self.tasks, version, limit)

    def order_by_version(
        self, settings: ProjectSettings, version: str, credentials: tuple[str, str] | None
    ) -> None:
        """Make the label stream follow the scores of this version's predictions."""
        connect.name_backend_after(self.studio, settings, version, credentials)

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.tasks, self.images, self.key)

    def _shuffled_ids(self) -> Sequence[int]:
        """List the task ids again only when tasks have come or gone."""
        state = self.tasks.find(fields="id", order="-tasks:id", limit=1)
        if self._shuffled[0] != state:
            ids = (task["id"] for task in self.tasks.find_all(fields="id"))
            self._shuffled = (state, sorted(ids, key=lambda id: random.Random(id).random()))
        return self._shuffled[1]
