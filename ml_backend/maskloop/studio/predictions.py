"""Pre-labels as Label Studio stores them.

The editor names the prediction that it copied when it submits, and Submit fails if that one is gone. Any
task may be open in some browser, so a new round rewrites a task's prediction in place.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from maskloop.studio.api import ONCE, Json, Studio, StudioError
from maskloop.studio.connect import is_ours
from maskloop.studio.tasks import UNTOUCHED, Tasks, where
from maskloop_core.dataset import Instance
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.provenance import sealed
from maskloop_core.label_studio.results import instance_to_results
from maskloop_core.label_studio.tasks import IMPORTED

_REGION_ID = re.compile(r"prelabel-\d+-of-(\d+)")
_SAME_VISIT = timedelta(seconds=5)  # one page load can store two predictions, and copy either

# By item index: an image's size and its objects.
Objects = Mapping[int | None, tuple[tuple[int, int], Sequence[Instance]]]


def as_prediction(objects: Objects, config: LabelConfig, version: str) -> Json:
    """Return a task's prediction. Its score is the mean of its regions', or 1 if it has none."""
    regions = [
        (item_index, size_hw, replace(instance, label=label))
        for item_index, (size_hw, instances) in objects.items()
        for instance in instances
        if config.offers(label := config.current_name(instance.label))
    ]
    results = []
    for number, (item_index, size_hw, instance) in enumerate(regions, 1):
        region_id = f"prelabel-{number}-of-{len(regions)}"
        results += sealed(
            instance_to_results(instance, config, size_hw, region_id=region_id, item_index=item_index)
        )
    score = sum(instance.score or 0 for *_, instance in regions) / len(regions) if regions else 1.0
    return {"result": results, "score": score, "model_version": version}


def imported_prediction(task: Json, version: str) -> Json | None:
    """Return the labels that `maskloop import` left on a task, which no model of ours may displace.

    The label stream shows the current version alone, so they are handed back under it.
    """
    imported = [each for each in task["predictions"] if each.get("model_version") == IMPORTED]
    if not imported:
        return None
    return {
        "result": imported[-1].get("result", []),
        "score": imported[-1].get("score") or 0.0,
        "model_version": version,
    }


def store_imported(tasks: Tasks, task: Json, prediction: Json) -> None:
    """Store imported labels in place of earlier ones, and of our pre-labels, whose version stays."""
    prediction = prediction | {"task": task["id"]}
    earlier = [each for each in task["predictions"] if each["model_version"] == IMPORTED]
    if not earlier:
        add_predictions(tasks, [prediction])
    for each in (*earlier, *our_predictions(task)):
        rewrite_prediction(tasks.studio, each["id"], prediction | {"model_version": each["model_version"]})


def offered_count(task: Json, annotation: Json) -> int:
    """Count the pre-labels that an annotation began with. Their ids say so, even after a rewrite."""
    parents = [each for each in task["predictions"] if each["id"] == annotation.get("parent_prediction")]
    results = (result for source in (annotation, *parents) for result in source["result"] or ())
    matches = (_REGION_ID.match(str(result.get("id"))) for result in results)
    return next((int(match[1]) for match in matches if match), 0)


def is_open_to_prelabels(task: Json) -> bool:
    """Nobody has submitted, skipped or begun the task."""
    return not task["annotations"] and not task["draft_exists"]


def has_only(task: Json, version: str, score: float | None = None) -> bool:
    """The task holds our prediction of this version (and score), and none of an earlier one."""
    ours = our_predictions(task)
    return bool(ours) and all(
        each["model_version"] == version and score in (None, each["score"]) for each in ours
    )


def store_predictions(tasks: Tasks, predictions: Mapping[int, Json]) -> None:
    """Make each prediction our only word on its task, if nobody has begun that. Other models' stay."""
    new = []
    for task in filter(is_open_to_prelabels, tasks.read(list(predictions))):
        prediction = predictions[task["id"]] | {"task": task["id"]}
        if ours := our_predictions(task):
            _replace(tasks.studio, ours, prediction)
        else:
            new.append(prediction)
    if new:
        add_predictions(tasks, new)


def add_predictions(tasks: Tasks, predictions: Sequence[Json]) -> None:
    """Store predictions, each of which names its `task`."""
    with tasks.studio.sdk("store pre-labels") as sdk:
        answer = sdk.projects.import_predictions(tasks.project_id, request=predictions, request_options=ONCE)
    if dropped := len(predictions) - answer.created:
        raise StudioError(f"Label Studio dropped {dropped} pre-labels as invalid; see its log.")


def rewrite_prediction(studio: Studio, prediction_id: int, prediction: Json) -> None:
    """`prediction` must name its `task`, which Label Studio needs wherever it validates predictions."""
    with studio.sdk(f"rewrite the pre-labels of task {prediction['task']}") as sdk:
        sdk.predictions.update(prediction_id, **prediction)


def _replace(studio: Studio, ours: list[Json], prediction: Json) -> None:
    latest_visit = max(datetime.fromisoformat(each["created_at"]) for each in ours) - _SAME_VISIT
    for each in ours:
        if datetime.fromisoformat(each["created_at"]) >= latest_visit:
            rewrite_prediction(studio, each["id"], prediction)
        else:
            with studio.sdk(f"delete old pre-labels of task {prediction['task']}") as sdk:
                sdk.predictions.delete(each["id"])


def outdated_task_ids(tasks: Tasks, version: str, limit: int) -> list[int]:
    """Find tasks that nobody has begun and that hold a prediction of an earlier round."""
    # The SDK lacks this route.
    stored = tasks.studio.request("GET", f"/api/projects/{tasks.project_id}/model-versions/")
    if not (earlier := [name for name in stored if is_ours(name) and name != version]):
        return []
    conditions = (
        where("predictions_model_versions", "contains", earlier),
        where("draft_exists", "equal", False),
    )
    found, _ = tasks.find(*UNTOUCHED, *conditions, fields="id", limit=limit)
    return [task["id"] for task in found]


def our_predictions(task: Json) -> list[Json]:
    return [each for each in task["predictions"] if is_ours(each["model_version"])]
