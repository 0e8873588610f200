"""Tasks: the images that one holds, and the labels that count on each."""

from dataclasses import replace
from typing import Any

from maskloop_core.dataset import Provenance, Sample, Split
from maskloop_core.label_studio.config import PARTLY_LABELLED, LabelConfig
from maskloop_core.label_studio.provenance import is_unseen, with_true_origins
from maskloop_core.label_studio.regions import Result, image_answers, refusing_malformed_results
from maskloop_core.label_studio.results import chosen_annotation, read_annotation, read_labelled_area
from maskloop_core.labelled_area import with_area
from maskloop_core.names import original_name
from maskloop_core.notes import Notes

Task = dict[str, Any]

IMPORTED = "imported"  # the model version of imported predictions
FILE_NAME = "file_name"  # the column that keeps a name which the upload altered
UNREVIEWED = "unreviewed model labels (`export` and `convert` add them with --include-model-labels)"


def image_name(task: Task, url: str) -> str:
    kept = task["data"].get(FILE_NAME)
    return kept if kept and isinstance(kept, str) else original_name(url)


def unlabelled_reason(task: Task, *, with_predictions: bool) -> str | None:
    """Say why a task has no labels that count, or return None if it has some."""
    if chosen_annotation(task):
        return None
    if task.get("annotations"):
        return "skipped"
    if task.get("predictions"):
        return None if with_predictions else UNREVIEWED
    return "only a draft" if task.get("drafts") or task.get("draft_exists") else "not labelled"


def note_image_answers(task: Task, name: str, notes: Notes) -> None:
    """No dataset format has a place for them."""
    with refusing_malformed_results():
        answers = image_answers((chosen_annotation(task) or {}).get("result") or [])
    for control in dict.fromkeys(control for control, answer in answers if answer != PARTLY_LABELLED):
        notes.add(f"Not kept: the answer to {control!r}, which is about the whole image", name)


def with_labels(image: Sample, task: Task, item_index: int | None, config: LabelConfig | None) -> Sample:
    """Put the task's chosen annotation on an image or, if it has none, its imported or newest prediction.

    The task's `split` and `group` columns come along. The images of one task are a group.
    """
    annotation = chosen_annotation(task)
    predictions = task.get("predictions") or ()
    chosen = annotation or max(
        reversed(predictions),
        key=lambda entry: (entry.get("model_version") == IMPORTED, entry.get("id") or 0),
    )
    results = chosen.get("result") or []
    with refusing_malformed_results():
        if is_reviewed := annotation is not None and not is_unseen(annotation):
            results = with_true_origins(results, predictions, config)
    instances, partial = read_annotation(results, image.size_hw, item_index=item_index, config=config)
    if config and config.renames:
        instances = tuple(replace(each, label=config.current_name(each.label)) for each in instances)
    if not is_reviewed:
        instances = tuple(replace(instance, provenance=Provenance.MODEL) for instance in instances)
        partial |= not instances  # where a model found nothing, nobody has said that there is nothing
    group = task["data"].get("group")
    if group is None and item_index is not None:
        group = f"task {task.get('id')}"
    split = task["data"].get("split")
    sample = replace(
        image,
        instances=instances,
        partial=partial,
        split=Split(split) if split in list(Split) else None,
        group=None if group in (None, "") else str(group),
    )
    return _with_marked_area(sample, results, item_index, config)


def _with_marked_area(
    sample: Sample, results: list[Result], item_index: int | None, config: LabelConfig | None
) -> Sample:
    """Whoever marks an area vouches for it alone, and so not for the pre-labels that lie outside it."""
    if not (area := read_labelled_area(results, sample.size_hw, item_index=item_index, config=config)):
        return sample
    kept = tuple(
        each
        for each in sample.instances
        if each.provenance is not Provenance.APPROVED or each.mask.overlap(area)
    )
    # The tick only repeats what the area says. A region without a class would become background.
    unticked = [result for result in results if result.get("type") != "choices"]
    has_gaps = (
        sample.partial and read_annotation(unticked, sample.size_hw, item_index=item_index, config=config)[1]
    )
    return with_area(replace(sample, instances=kept), None if has_gaps else area)
