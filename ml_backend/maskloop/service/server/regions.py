"""The regions that an editor holds: reading them as objects, and writing them back changed."""

import hashlib
import threading
from collections import defaultdict
from dataclasses import dataclass

import msgspec
from cachetools import LRUCache, cached

from maskloop.studio.api import Json
from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.regions import Kind, Region, Result, find_regions, refusing_malformed_results
from maskloop_core.label_studio.results import instance_to_results

_REMEMBERED_MASKS = 4096
_OUTLINE_TYPES = ("polygon", "bitmask", "brush", "ellipse", "magicwand")
_GEOMETRY = {"points", "closed", "imageDataURL", "format", "rle", "x", "y", "radiusX", "radiusY", "rotation"}


@dataclass(frozen=True)
class Regions:
    """The outlined regions of one image, by id: as the editor has them, and as objects."""

    results: dict[str, list[Result]]
    objects: dict[str, Instance]  # the label of a region without a class is empty
    config: LabelConfig
    size_hw: tuple[int, int]

    @classmethod
    def read(cls, results: list[Result], config: LabelConfig, size_hw: tuple[int, int]) -> "Regions":
        by_id, objects, aliases = defaultdict(list), {}, dict(config.aliases)
        with refusing_malformed_results():
            for result in results:
                if "id" in result and result.get("to_name", config.image.name) == config.image.name:
                    by_id[str(result["id"])].append(result)
            for id, own in by_id.items():
                for region in find_regions(own):
                    if region.kind is Kind.OUTLINE and (mask := _mask(region, size_hw)):
                        objects[id] = Instance(aliases.get(region.label or "", region.label or ""), mask)
        return cls(dict(by_id), objects, config, size_hw)

    def write(self, id: str, new: Instance, item_index: int | None) -> list[Result]:
        """Return a region's results. One that exists keeps whatever else was said of it."""
        fresh = instance_to_results(new, self.config, self.size_hw, region_id=id, item_index=item_index)
        if not new.label:
            fresh = [result | {"value": _geometry(result)} for result in fresh]
        if id not in self.objects or not fresh:
            return fresh
        old = self.results[id]
        shape = next(result for result in old if _geometry(result))
        kept: Json = {key: shape[key] for key in ("meta", "parentID") if key in shape}
        kept["origin"] = "manual" if shape.get("origin", "manual") == "manual" else "prediction-changed"
        rewritten = {result["from_name"] for result in fresh}
        attributes = [
            result | {"value": {key: value for key, value in result["value"].items() if key not in _GEOMETRY}}
            for result in old
            if result.get("from_name") not in rewritten
            and not result.get("type", "").startswith(_OUTLINE_TYPES)
        ]
        if new.mask == self.objects[id].mask and _geometry(shape).keys() == _geometry(fresh[0]).keys():
            fresh = [_with_value(result, _geometry(shape)) for result in fresh]  # no vertex moves
        if new.label == self.objects[id].label:  # a list may allow several classes
            classes = {each["from_name"]: _classes(each) for each in old if "from_name" in each}
            fresh = [_with_value(result, classes.get(result["from_name"], {})) for result in fresh]
        return [result | kept for result in (*fresh, *attributes)]


def _digest(region: Region, size_hw: tuple[int, int]) -> bytes:
    return hashlib.sha256(msgspec.json.encode([region.result, size_hw])).digest()


@cached(LRUCache(_REMEMBERED_MASKS), key=_digest, lock=threading.Lock())
def _mask(region: Region, size_hw: tuple[int, int]) -> Mask:
    """The same neighbours come with every move of the pointer."""
    return region.mask(size_hw)


def _geometry(result: Result) -> Json:
    return {key: value for key, value in result["value"].items() if key in _GEOMETRY}


def _classes(result: Result) -> Json:
    return {key: value for key, value in result["value"].items() if key.endswith("labels")}


def _with_value(result: Result, fields: Json) -> Result:
    return result | {"value": result["value"] | fields}


def on_image(results: list[Result], item_index: int | None) -> list[Result]:
    return [result for result in results if (result.get("item_index") or 0) == (item_index or 0)]
