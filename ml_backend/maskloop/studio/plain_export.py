"""Annotations restated for Label Studio's own Export button.

Its converters know only regions that carry their class themselves, and no bitmasks. They also export every
annotation of a task, leftover prompts, and partly labelled images as if they were complete.
"""

from dataclasses import replace
from pathlib import Path

from maskloop.studio.api import Json
from maskloop_core.dataset import Instance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import LabelConfig, Shape
from maskloop_core.label_studio.results import chosen_annotation, instance_to_results
from maskloop_core.label_studio.tasks import with_labels


def plain_tasks(tasks: list[Json], config: LabelConfig, *, as_boxes: bool) -> tuple[list[Json], list[str]]:
    """Return the tasks that count, each with one annotation of polygons or boxes, and what was left out."""
    output = replace(config.require_output(), shape=Shape.POLYGON, has_labels=True)
    plain, left_out = [], []
    for task in tasks:
        try:
            plain.append(_plain_task(task, replace(config, output=output), as_boxes))
        except MaskloopError as error:
            left_out.append(f"Task {task.get('id')}, {task['data'].get(config.image.data_key)}: {error}")
    return plain, left_out


def _plain_task(task: Json, config: LabelConfig, as_boxes: bool) -> Json:
    annotation = chosen_annotation(task)
    if annotation is None:
        return task
    results = annotation.get("result") or []
    sizes = (
        (each["original_height"], each["original_width"]) for each in results if "original_width" in each
    )
    size_hw = next(sizes, (1, 1))  # without a region, no size matters
    sample = with_labels(Sample("", Path(), size_hw), task, None, config)
    if not sample.reviewed:
        raise MaskloopError("its labels were made from predictions that nobody has reviewed")
    if sample.partial:
        raise MaskloopError("it is partly labelled, and would teach a model that the rest is background")
    plain = [
        result | _as_box(instance, size_hw) if as_boxes or instance.box_only else result
        for index, instance in enumerate(sample.instances)
        for result in instance_to_results(instance, config, size_hw, region_id=str(index), faithful=True)
    ]
    return task | {"annotations": [annotation | {"result": plain}]}


def _as_box(instance: Instance, size_hw: tuple[int, int]) -> Json:
    box = instance.mask.box_xyxy
    edges = zip((box.x0, box.y0, *box.size_hw[::-1]), size_hw[::-1] * 2, strict=True)
    x, y, width, height = (100 * edge / side for edge, side in edges)
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0}
    return {"type": "rectanglelabels", "value": value | {"rectanglelabels": [instance.label]}}
