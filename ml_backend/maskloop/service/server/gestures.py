"""Answering the editor add-on: from its regions to objects, through a gesture, and back to regions.

`studio/addon/types.d.ts` describes the same messages from the other side.
"""

from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np

from maskloop.inference.gestures import Canvas, Edit, Segment
from maskloop.service.server.messages import Gesture, Memo
from maskloop.service.server.regions import Regions
from maskloop.studio.api import Json
from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.polygons import mask_to_ring
from maskloop_core.label_studio.config import LabelConfig
from maskloop_models.sam2 import Prompt

# By the add-on's name for it: what a gesture does, and how many points it takes.
GESTURES: dict[str, tuple[Callable[..., Edit], int]] = {
    "click": (Canvas.click, 1),
    "box": (Canvas.box, 2),
    "add": (Canvas.add, 1),
    "remove": (Canvas.remove, 1),
    "split": (Canvas.split, 1),
    "cut": (Canvas.cut, 2),
    "delete": (Canvas.delete, 1),
    "relabel": (Canvas.relabel, 1),
}
_PREVIEW_TOLERANCE_PX = 0.7


def addon_setup(config: LabelConfig) -> Json:
    """Tell the add-on which of the config's tags it works with."""
    output = config.require_output()
    labels = output.name if output.has_labels else output.labels_name
    return {"image": config.image.name, "labels": labels}


def answer_gesture(gesture: Gesture, config: LabelConfig, size_hw: tuple[int, int], segment: Segment) -> Json:
    if gesture.name not in GESTURES:
        raise MaskloopError(f"This maskloop has no gesture {gesture.name!r}; reload the page.")
    perform, point_count = GESTURES[gesture.name]
    if len(gesture.points) != point_count:
        raise MaskloopError(f"The gesture {gesture.name!r} takes {point_count} points.")
    if config.classes and gesture.label not in config.classes:
        raise MaskloopError(f"The project has no class {gesture.label!r}; choose one, or reload the page.")

    regions = Regions.read(gesture.regions, config, size_hw)
    memo = Prompt(**msgspec.structs.asdict(gesture.memo)) if gesture.memo else None
    canvas = Canvas(
        regions.objects,
        segment,
        gesture.label or "",
        gesture.new_id,
        gesture.selected,
        gesture.latest,
        memo,
        gesture.reading,
    )
    points_xy = np.reshape(gesture.points, (-1, 2)).clip(0, 100) * size_hw[::-1] / 100
    edit = perform(canvas, *map(tuple, points_xy.tolist()))
    if not {*edit.put, *edit.remove}.isdisjoint(gesture.locked):
        edit = Edit(focus=edit.focus, note="That region is locked.")

    if not gesture.reading and all(regions.objects.get(id) == new for id, new in edit.put.items()):
        edit = replace(edit, put={})  # or undo would have a step that shows nothing

    shown = [regions.objects[edit.focus]] if edit.select and edit.focus else edit.put.values()
    prompt = edit.prompt
    return {
        "put": [
            result for id, new in edit.put.items() for result in regions.write(id, new, gesture.item_index)
        ],
        "remove": edit.remove,
        "focus": edit.focus,
        "select": edit.select,
        "outlines": [outline_of(each, size_hw) for each in shown],
        "memo": prompt and msgspec.to_builtins(Memo(prompt.box_xyxy, prompt.points_xy, prompt.positive)),
        "has_readings": edit.has_readings,
        "note": edit.note,
    }


def outline_of(instance: Instance, size_hw: tuple[int, int]) -> Json:
    """What the add-on draws itself, before the editor has the region."""
    percent = mask_to_ring(instance.mask, _PREVIEW_TOLERANCE_PX) * 100 / size_hw[::-1]
    return {"label": instance.label, "points": percent.round(3).tolist()}
