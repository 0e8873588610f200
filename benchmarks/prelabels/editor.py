"""The editor without a browser: what `studio/addon/session.js` keeps, around the backend's own gestures."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from maskloop.inference.gestures import Canvas, Edit, Segment
from maskloop.service.server.gestures import GESTURES
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.pieces import Point

FindRest = Callable[[Sequence[Instance], Sequence[Mask]], Iterable[Instance]]  # from examples and rejects


class Move(NamedTuple):
    """A gesture and its answer. Until it is made, it is the preview that the pointer shows."""

    name: str
    points: tuple[Point, ...]
    canvas: Canvas
    edit: Edit


class Editor:
    """One open image. Everything that takes a click, a drag or a key is counted in `gestures`."""

    def __init__(
        self,
        prelabels: Iterable[Instance],
        label: str,
        size_hw: tuple[int, int],
        segment: Segment,
        find: FindRest,
    ) -> None:
        self.label = label  # the class that is lit
        self.gestures: Counter[str] = Counter()
        self._segment, self._find, self._ids = segment, find, map(str, count())
        self._size_hw = size_hw
        self._deleted: list[Mask] = []
        self._last: Move | None = None
        self.objects = self._offered(prelabels)

    @property
    def has_readings(self) -> bool:
        return bool(self._last and self._last.edit.has_readings)

    def preview(self, name: str, *points: Point, label: str | None = None) -> Move:
        last = self._last.edit if self._last else Edit()
        canvas = Canvas(
            self.objects, self._segment, label or self.label, next(self._ids), None, last.focus, last.prompt
        )
        on_image = np.clip(points, 0, self._size_hw[::-1]).tolist()
        return _answered(name, tuple(map(tuple, on_image)), canvas)

    def make(self, move: Move, counted_as: str | None = None) -> None:
        self.gestures[counted_as or move.name] += 1
        before, edit = move.canvas.objects, move.edit
        if edit.put or edit.remove:
            self._deleted += [before[id].mask for id in edit.remove]
            drawn = {id: Instance(each.label, each.mask) for id, each in edit.put.items()}
            self.objects = {id: each for id, each in before.items() if id not in edit.remove} | drawn
            self._last = move

    def tab(self) -> None:
        name, points, canvas, _ = self._last
        self.make(_answered(name, points, replace(canvas, reading=canvas.reading + 1)), "tab")

    def light(self, label: str) -> None:
        self.gestures["class"] += 1
        self.label = label

    def delete_from_list(self, id: str) -> None:
        """A region that others cover is clicked in the list of regions first."""
        self.gestures["delete"] += 2
        self._deleted.append(self.objects[id].mask)
        self._drop([id])

    def find_rest(self) -> list[str]:
        self.gestures["F"] += 1
        found = self._offered(self._find(list(self.objects.values()), self._deleted))
        self.objects, self._last = self.objects | found, None
        return list(found)

    def undo_find(self, ids: Sequence[str]) -> None:
        self.gestures["undo"] += 1
        self._drop(ids)

    def _drop(self, ids: Sequence[str]) -> None:
        self.objects, self._last = {id: each for id, each in self.objects.items() if id not in ids}, None

    def _offered(self, instances: Iterable[Instance]) -> dict[str, Instance]:
        return {next(self._ids): Instance(each.label, each.mask, Provenance.APPROVED) for each in instances}


def _answered(name: str, points: tuple[Point, ...], canvas: Canvas) -> Move:
    perform, _ = GESTURES[name]
    return Move(name, points, canvas, perform(canvas, *points))
