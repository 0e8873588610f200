"""Tasks: the images that one holds, and the labels that count on each."""

from dataclasses import replace
from typing import Any

from maskloop_core.dataset import Provenance, Sample
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.results import chosen_annotation, read_annotation

Task = dict[str, Any]


def unlabelled_reason(task: Task, *, with_predictions: bool) -> str | None:
    """Say why a task has no labels that count, or return None if it has some."""
    if chosen_annotation(task):
        return None
    if task.get("annotations"):
        return "skipped"
    if task.get("predictions"):
        return None if with_predictions else "only unreviewed model labels"
    return "only a draft" if task.get("drafts") else "not labelled"


def with_labels(image: Sample, task: Task, item_index: int | None, config: LabelConfig | None) -> Sample:
    """Put the task's chosen annotation on an image or, if it has none, its newest prediction."""
    annotation = chosen_annotation(task)
    chosen = annotation or max(reversed(task["predictions"]), key=lambda entry: entry.get("id") or 0)
    results = chosen.get("result") or []
    instances, partial = read_annotation(results, image.size_hw, item_index=item_index, config=config)
    if annotation is None:
        instances = tuple(replace(instance, provenance=Provenance.MODEL) for instance in instances)
        partial |= not instances  # where a model found nothing, nobody has said that there is nothing
    group = task["data"].get("group")
    if group is None and item_index is not None:
        group = f"task {task.get('id')}"
    return replace(image, instances=instances, partial=partial, group=None if group is None else str(group))
