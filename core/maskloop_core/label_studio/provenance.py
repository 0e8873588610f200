"""Telling the pre-labels that a person left untouched from those that they changed, and from unseen ones.

A result's `origin` cannot: dragging a vertex leaves it as it was, and a selection can change it. Nor can the
task's prediction, which a new round may rewrite while the editor is open. So a pre-label's id ends in a
checksum of its shape and class.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.regions import Region, Result, find_regions

_SEALED = re.compile(r".+-sum([0-9a-f]{8})")
_MEASURES = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation")
_STEPS_PER_PERCENT = 10_000  # as fine as polygons are written


def sealed(results: list[Result]) -> list[Result]:
    """Return the results of one region, with the checksum added to their id."""
    return [
        result | {"id": f"{result['id']}-sum{_checksum(region, region.label)}"}
        for region in find_regions(results)
        for result in results
    ]


def with_true_origins(
    results: list[Result], predictions: Sequence[dict[str, Any]], config: LabelConfig | None
) -> list[Result]:
    """Mark as a `prediction` just the untouched regions. Other models' are compared with `predictions`."""
    offered = {
        region.result.get("id"): region
        for prediction in predictions
        if isinstance(prediction, dict)  # some exports list only their ids
        for region in find_regions(prediction.get("result") or [])
    }
    origins = {}
    for region in find_regions(results):
        region_id = region.result.get("id")
        if match := _SEALED.fullmatch(str(region_id)):
            expected = match[1]
        elif region_id and (source := offered.get(region_id)):
            expected = _checksum(source, source.label)
        else:
            continue
        names = config.all_names_of(region.label) if config and region.label else [region.label]
        is_untouched = any(_checksum(region, name) == expected for name in names)
        origins[region_id] = {"origin": "prediction" if is_untouched else "prediction-changed"}
    return [result | origins.get(result.get("id"), {}) for result in results]


def is_unseen(annotation: dict[str, Any]) -> bool:
    """Create Annotations From Predictions made it. The editor would have timed it, and noted origins."""
    results = annotation.get("result") or []
    return bool(
        (annotation.get("parent_prediction") or any(_SEALED.fullmatch(str(r.get("id"))) for r in results))
        and annotation.get("lead_time") is None
        and not any("origin" in result for result in results)
    )


def _checksum(region: Region, label: str | None) -> str:
    value = region.result["value"]
    shape: list[object]
    if value.get("rle"):  # the editor encodes the same pixels in other bytes
        mask = region.mask((region.result["original_height"], region.result["original_width"]))
        shape = [tuple(map(int, mask.box_xyxy)), hashlib.sha256(mask.crop().tobytes()).hexdigest()]
    elif value.get("imageDataURL"):
        shape = [value["imageDataURL"]]
    else:
        numbers = [number for point in value.get("points") or () for number in point]
        numbers += [value.get(key) or 0 for key in _MEASURES]
        shape = [round(number * _STEPS_PER_PERCENT) for number in numbers]
    return hashlib.sha256(repr((label, shape)).encode()).hexdigest()[:8]
