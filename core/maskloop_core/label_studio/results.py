"""Instances to Label Studio's results, and its results to instances and prompts."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window
from maskloop_core.geometry.polygons import Ring, mask_to_ring, ring_to_mask
from maskloop_core.label_studio.bitmask import mask_to_data_url
from maskloop_core.label_studio.config import LABELLED_AREA, PARTLY_LABELLED, LabelConfig, Shape
from maskloop_core.label_studio.regions import Kind, Region, Result, find_regions, refusing_malformed_results
from maskloop_core.label_studio.rle import mask_to_rle

_FAITHFUL_IOU = 0.99


@dataclass(frozen=True, slots=True)
class PromptRegion:
    """A point or a box, in pixels. Exactly one of `point_xy` and `box_xyxy` is set."""

    id: str
    label: str | None
    item_index: int | None
    point_xy: tuple[float, float] | None = None
    positive: bool = True
    box_xyxy: tuple[float, float, float, float] | None = None


def instance_to_results(
    instance: Instance,
    config: LabelConfig,
    size_hw: tuple[int, int],
    *,
    region_id: str,
    item_index: int | None = None,
    faithful: bool = False,
) -> list[Result]:
    """Return the one or two results of a region, or none if the mask has no pixel in the image.

    A polygon has few points, to keep the editor fast. A `faithful` one has as many as IoU 0.99 takes.
    """
    output = config.require_output()
    mask = instance.mask.clipped(Window.whole(size_hw))
    if not mask:
        return []
    geometry: dict[str, Any]
    if output.shape is Shape.POLYGON:
        percent = _editable_ring(mask, size_hw, faithful) * 100 / size_hw[::-1]
        geometry = {"points": percent.round(4).tolist(), "closed": True}
    elif output.shape is Shape.BITMASK:
        geometry = {"imageDataURL": mask_to_data_url(mask, size_hw)}
    else:
        geometry = {"format": "rle", "rle": mask_to_rle(mask, size_hw)}

    shared: Result = {
        "id": region_id,
        "to_name": config.image.name,
        "original_width": size_hw[1],
        "original_height": size_hw[0],
        "image_rotation": 0,
    }
    if instance.score is not None:
        shared["score"] = round(float(instance.score), 4)
    if item_index is not None:
        shared["item_index"] = item_index
    stored = next((alias for alias, name in config.aliases if name == instance.label), instance.label)

    def labelled(control: str, kind: str) -> Result:
        return {**shared, "from_name": control, "type": kind, "value": {**geometry, kind: [stored]}}

    if output.has_labels:
        return [labelled(output.name, f"{output.shape}labels")]
    bare = {**shared, "from_name": output.name, "type": output.shape.value, "value": geometry}
    return [bare, labelled(output.labels_name, "labels")] if output.labels_name and stored else [bare]


def read_prompts(results: list[Result], size_hw: tuple[int, int]) -> list[PromptRegion]:
    """Return the points and boxes among `results`, in order."""
    with refusing_malformed_results():
        regions = find_regions(results)
        return [_as_prompt(region, size_hw) for region in regions if region.kind in (Kind.POINT, Kind.BOX)]


def read_annotation(
    results: list[Result],
    size_hw: tuple[int, int],
    *,
    item_index: int | None = None,
    config: LabelConfig | None = None,
) -> tuple[tuple[Instance, ...], bool]:
    """Return the instances on one image, and whether it is only partly labelled.

    It is if the box is ticked, if a positive prompt is left that no mask covers, or if a region has no class
    or no readable shape. Without a config, a box is a prompt when its class is also outlined, since people do
    not label one class in two ways.
    """
    with refusing_malformed_results():
        on_image = [result for result in results if _is_on_image(result, item_index, config)]
        regions = [region for region in find_regions(on_image) if LABELLED_AREA not in region.controls]
        outlined = {region.label for region in regions if region.kind is Kind.OUTLINE}
        partial = any(_ticks_partly_labelled(result, item_index) for result in results)
        instances, prompts = [], []
        for region in regions:
            if _is_prompt(region, config, outlined):
                prompts.append(_as_prompt(region, size_hw))
            elif region.kind is Kind.UNSUPPORTED:
                partial = True
            elif region.kind is not Kind.POINT and (mask := region.mask(size_hw)):
                if label := _class_of(region, config):
                    instances.append(_as_instance(region, label, mask))
                else:
                    partial = True
        masks = [instance.mask for instance in instances]
        partial |= any(prompt.positive and not _is_covered(prompt, masks, size_hw) for prompt in prompts)
        return tuple(instances), partial


def read_labelled_area(
    results: list[Result],
    size_hw: tuple[int, int],
    *,
    item_index: int | None = None,
    config: LabelConfig | None = None,
) -> Mask | None:
    """Return all that the rectangles of the tool `labelled_area` cover on one image."""
    with refusing_malformed_results():
        ours = [result for result in results if result.get("from_name") == LABELLED_AREA]
        regions = find_regions([result for result in ours if _is_on_image(result, item_index, config)])
        return reduce(or_, (region.mask(size_hw) for region in regions), EMPTY_MASK) or None


def labelled_area_to_results(area: Mask, config: LabelConfig, size_hw: tuple[int, int]) -> list[Result]:
    """Return the area as a rectangle, or nothing if it is not one or the config has no place for it."""
    box = area.box_xyxy
    if not config.has_area_tool or area.area < math.prod(box.size_hw):
        return []
    edges = zip((box.x0, box.y0, *box.size_hw[::-1]), size_hw[::-1] * 2, strict=True)
    x, y, width, height = (100 * edge / side for edge, side in edges)
    tags = {"from_name": LABELLED_AREA, "to_name": config.image.name, "type": "rectangle"}
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0}
    size = {"original_width": size_hw[1], "original_height": size_hw[0]}
    return [
        {"id": "area", "value": value, **tags, **size} | ({"item_index": 0} if config.image.is_list else {})
    ]


def chosen_annotation(task: dict[str, Any]) -> dict[str, Any] | None:
    """Return the annotation that counts: ground truth if one is marked so, else the one saved last."""
    submitted = [entry for entry in task.get("annotations") or () if not entry.get("was_cancelled")]
    return max(
        reversed(submitted),
        key=lambda entry: (
            bool(entry.get("ground_truth")),
            str(entry.get("updated_at") or entry.get("created_at") or ""),
            entry.get("id") or 0,
        ),
        default=None,
    )


def _editable_ring(mask: Mask, size_hw: tuple[int, int], faithful: bool) -> Ring:
    tolerance_px = max(0.7, math.sqrt(mask.area) / 200)
    ring = mask_to_ring(mask, tolerance_px)
    while faithful and tolerance_px and ring_to_mask(ring, size_hw).iou(mask) < _FAITHFUL_IOU:
        tolerance_px = tolerance_px * 0.7 if tolerance_px > 0.3 else 0.0
        ring = mask_to_ring(mask, tolerance_px)
    return ring


def _is_on_image(result: Result, item_index: int | None, config: LabelConfig | None) -> bool:
    if config and len(config.images) > 1 and result.get("to_name") != config.image.name:
        return False
    return (result.get("item_index") or 0) == (item_index or 0)


def _ticks_partly_labelled(result: Result, item_index: int | None) -> bool:
    choices = (result.get("value") or {}).get("choices") or ()
    return PARTLY_LABELLED in choices and result.get("item_index") in (None, item_index or 0)


def _is_prompt(region: Region, config: LabelConfig | None, outlined: set[str | None]) -> bool:
    if region.kind not in (Kind.POINT, Kind.BOX):
        return False
    if "is_positive" in region.result:  # the editor adds this to smart points only
        return True
    if config:
        return bool(region.controls & config.prompt_controls)
    if region.kind is Kind.POINT:
        return False
    shares_class_list = region.result.get("type") in ("rectangle", "labels")
    return region.label in outlined or bool(outlined and shares_class_list)


def _class_of(region: Region, config: LabelConfig | None) -> str | None:
    if config is None:
        return region.label
    if region.label is None:
        return config.classes[0] if len(config.classes) == 1 else None
    return dict(config.aliases).get(region.label, region.label)


def _as_instance(region: Region, label: str, mask: Mask) -> Instance:
    untouched = region.result.get("origin") == "prediction"
    score = region.result.get("score")
    return Instance(
        label,
        mask,
        Provenance.APPROVED if untouched else Provenance.DRAWN,
        None if score is None else float(score),
        box_only=region.kind is Kind.BOX,
        attributes=region.attributes,
    )


def _as_prompt(region: Region, size_hw: tuple[int, int]) -> PromptRegion:
    identity = str(region.result.get("id", "")), region.label, region.item_index
    if region.kind is Kind.POINT:
        positive = region.result.get("is_positive") not in (False, "false")
        return PromptRegion(*identity, point_xy=region.point_xy(size_hw), positive=positive)
    corners = region.ring(size_hw)
    (x0, y0), (x1, y1) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return PromptRegion(*identity, box_xyxy=(x0, y0, x1, y1))


def _is_covered(prompt: PromptRegion, masks: list[Mask], size_hw: tuple[int, int]) -> bool:
    """A mask covers a box if it fills half of it, or lies mostly inside it and spans a fair part of it."""
    if prompt.point_xy:
        return any(mask.contains(*prompt.point_xy) for mask in masks)
    assert prompt.box_xyxy
    box = Window(*map(round, prompt.box_xyxy)).intersection(Window.whole(size_hw))
    if box is None:
        return True
    box_area = math.prod(box.size_hw)
    for mask in masks:
        inside = mask.clipped(box)
        spans = math.prod(inside.box_xyxy.size_hw) >= box_area / 4
        if inside.area >= box_area / 2 or (spans and inside.area >= mask.area / 2):
            return True
    return False
