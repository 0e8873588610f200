"""A project's tasks: finding, reading, adding and changing them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from maskloop.studio.api import ONCE, Json, Studio

# One list selects the fields of a task and those of its annotations.
_TASK_FIELDS = (
    "id,data,updated_at,annotations,predictions,draft_exists,"
    "result,was_cancelled,ground_truth,parent_prediction,created_at,lead_time"
)
_TASKS_PER_REQUEST = 50  # in full, a task can weigh a megabyte


def where(column: str, operator: str, value: int | bool | list[str]) -> Json:
    """Return one Data Manager condition."""
    kind = {int: "Number", bool: "Boolean", list: "List"}[type(value)]
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": kind, "value": value}


ANNOTATED = where("total_annotations", "greater", 0)  # a skip does not count as one
UNTOUCHED = (where("total_annotations", "equal", 0), where("cancelled_annotations", "equal", 0))


@dataclass
class Tasks:
    studio: Studio
    project_id: int
    listing_predicts: bool = (
        False  # the project has Label Studio call the backend for each task that it lists
    )

    def find(
        self, *conditions: Json, fields: str, limit: int, order: str = "tasks:id", among: Sequence[int] = ()
    ) -> tuple[list[Json], int]:
        """Return `fields` of the first tasks that meet every condition, and how many do in all."""
        query: Json = {"filters": {"conjunction": "and", "items": conditions}, "ordering": [order]}
        if among:
            query["selectedItems"] = {"all": False, "included": among}
        answer = self._list(query, include=fields, page_size=limit)
        return answer["tasks"], answer["total"]

    def find_all(self, *conditions: Json, fields: str) -> Iterator[Json]:
        """Yield `fields` of each task that meets every condition. They must include the id."""
        last_id = 0  # unlike a page number, this does not shift while people submit and delete
        while True:
            tasks, remaining = self.find(
                where("id", "greater", last_id), *conditions, fields=fields, limit=1000
            )
            yield from tasks
            if len(tasks) >= remaining:
                return
            last_id = tasks[-1]["id"]

    def read(self, ids: Sequence[int]) -> Iterator[Json]:
        """Yield those of the tasks that still exist, with their annotations and predictions.

        This uses the list route, because reading a single task makes Label Studio call the backend.
        """
        for start in range(0, len(ids), _TASKS_PER_REQUEST):
            query = {"selectedItems": {"all": False, "included": ids[start : start + _TASKS_PER_REQUEST]}}
            tasks = self._list(query, fields="all", include=_TASK_FIELDS)["tasks"]
            if tasks and self.listing_predicts:  # a reviewer's listing does not tell of drafts
                among = [task["id"] for task in tasks]
                drafted, _ = self.find(
                    where("draft_exists", "equal", True), fields="id", among=among, limit=len(among)
                )
                tasks = [task | {"draft_exists": {"id": task["id"]} in drafted} for task in tasks]
            yield from tasks

    def add(self, tasks: Sequence[Json]) -> None:
        with self.studio.sdk(f"add tasks to project {self.project_id}") as sdk:
            sdk.projects.import_tasks(self.project_id, request=tasks, request_options=ONCE)

    def set_data(self, task_id: int, data: Json) -> None:
        with self.studio.sdk(f"change task {task_id}") as sdk:
            sdk.tasks.update(task_id, data=data)

    def annotate(self, task_id: int, results: list[Json]) -> None:
        with self.studio.sdk(f"annotate task {task_id}") as sdk:
            sdk.annotations.create(task_id, result=results, request_options=ONCE)

    def delete(self, ids: Sequence[int]) -> None:
        if ids:  # Label Studio takes an empty selection for all tasks
            with self.studio.sdk(f"delete {len(ids)} tasks") as sdk:
                selection = {"all": False, "included": ids}
                sdk.actions.create(id="delete_tasks", project=self.project_id, selected_items=selection)

    def _list(self, query: Json, **params: Any) -> Json:
        # Past the SDK, which takes 36 ms of CPU to parse a page of 1,000 tasks where this takes under 1.
        params |= {"project": self.project_id, "resolve_uri": False, "query": orjson.dumps(query).decode()}
        if self.listing_predicts:
            params["review"] = True  # which calls nothing; each such call would set off another sync
        return self.studio.request("GET", "/api/tasks/", params=params)
