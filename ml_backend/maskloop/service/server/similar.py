"""Answering F: the editor asks for one more tile at a time, and then for all that they gave.

`studio/addon/similar.js` is the other side.
"""

import threading
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache

from maskloop.loop.similar import FEATURES, THRESHOLD, Search
from maskloop.service.context import Project
from maskloop.service.server.gestures import outline_of
from maskloop.service.server.messages import Gesture
from maskloop.service.server.regions import Regions, on_image
from maskloop.studio.api import Json
from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.images.tiles import Tile
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.provenance import sealed, with_true_origins
from maskloop_core.label_studio.results import instance_to_results, read_labelled_area
from maskloop_core.metrics.matching import score_of

_ID_PREFIX = "similar-"
_SEARCHES_KEPT = 8


class Searches:
    """The searches under way. One that is forgotten, or that another process began, is only made again."""

    def __init__(self) -> None:
        self._recent: LRUCache[Hashable, tuple[Search, list[str]]] = LRUCache(_SEARCHES_KEPT)
        self._lock = threading.Lock()
        self._warmed: set[bool] = set()  # without a model, and with one

    def warm_up(self, project: Project) -> None:
        """Load DINOv2, the solvers and the first model while the user makes the first clicks."""
        if (has_model := project.registry.serving_round() is not None) not in self._warmed:
            self._warmed.add(has_model)
            threading.Thread(target=_load_parts, args=[project], daemon=True).start()

    def answer(
        self, project: Project, gesture: Gesture, config: LabelConfig, path: Path, size_hw: tuple[int, int]
    ) -> Json:
        key = project.key, path, gesture.new_id
        with self._lock:
            known = self._recent.get(key)
        search, replaced = known or _begin(project, gesture, config, path, size_hw)
        with self._lock:
            self._recent[key] = search, replaced

        if not gesture.is_last and gesture.tile + 1 < len(search.windows):
            window = search.windows[gesture.tile]
            shown = [
                Instance(each.label, each.mask.shifted(window.x0, window.y0))
                for each in search.in_tile(window)
                if score_of(each) >= THRESHOLD
            ]
            return {
                "tile_count": len(search.windows),
                "outlines": [outline_of(each, size_hw) for each in shown],
            }
        found = []
        for number, each in enumerate(search.merged(gesture.tile + 1)):
            id, item_index = f"{_ID_PREFIX}{gesture.new_id}-{number}", gesture.item_index
            results = sealed(instance_to_results(each, config, size_hw, region_id=id, item_index=item_index))
            found.append({"score": each.score, "results": results, "outline": outline_of(each, size_hw)})
        return {"found": found, "replaced": replaced, "threshold": THRESHOLD}


def _load_parts(project: Project) -> None:
    import scipy.linalg
    import scipy.sparse  # noqa: F401

    with suppress(MaskloopError):  # F will report it
        project.encoders().prepare([], FEATURES)
        project.registry.serving_model(project.encoders())


def _begin(
    project: Project, gesture: Gesture, config: LabelConfig, path: Path, size_hw: tuple[int, int]
) -> tuple[Search, list[str]]:
    """Return the search, and the ids that it replaces: what an earlier one found, and nobody touched."""
    results = on_image(gesture.regions, gesture.item_index)
    objects = Regions.read(results, config, size_hw).objects
    ours = [result for result in results if str(result.get("id")).startswith(_ID_PREFIX)]
    untouched = {
        each["id"] for each in with_true_origins(ours, [], config) if each.get("origin") == "prediction"
    }
    area = read_labelled_area(results, size_hw, item_index=gesture.item_index)
    replaced = {
        id
        for id in untouched - gesture.locked
        if id in objects and (not area or area.overlap(objects[id].mask))
    }
    kept = [each for id, each in objects.items() if id not in replaced]
    if not (examples := [each for each in kept if each.label or not config.classes]):
        raise MaskloopError("There is nothing to learn from; click about five objects, and then press F.")
    deleted = Regions.read(on_image(gesture.deleted, gesture.item_index), config, size_hw).objects.values()
    rejected = [each.mask for each in deleted] + [
        each.mask for each in kept if config.classes and not each.label
    ]

    encoders = project.encoders()
    serving = project.registry.serving_round() and project.registry.serving(encoders)
    decoder = project.registry.decoders.best(encoders.sam2)
    model = serving[1] if serving else None
    earlier = [objects[id] for id in replaced]
    return Search(encoders, decoder, Tile(path), examples, rejected, model, area, earlier), sorted(replaced)
