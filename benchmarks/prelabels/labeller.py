"""A simulated labeller, who knows the objects and sees only the screen. See docs/loop-results.md."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from benchmarks.prelabels import pointing
from benchmarks.prelabels.editor import Editor, Move
from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.pieces import innermost_xy
from maskloop_core.metrics.matching import MIN_IOU

GOOD_IOU = 0.75
MOST_GESTURES = 10  # an object that is still wrong after these is left as it is
_RELATED_IOU = 0.1
_VISIBLE_GAIN = 0.02  # in IoU
_FOR_F = 5  # examples, and objects without a region


class Labeller:
    """Labels one image. Without `previews` it makes each click unseen."""

    def __init__(
        self, editor: Editor, truth: Sequence[Instance], rng: np.random.Generator, previews: bool = True
    ) -> None:
        self.editor, self.truth, self.rng, self.previews = editor, truth, rng, previews
        self.spent: Counter[Instance] = Counter()
        self._iou = cache(Mask.iou)

    def label(self) -> None:
        editor = self.editor
        self._delete(self._strays(editor.objects))
        while wrong := [each for each in self.wrong() if self.spent[each] < MOST_GESTURES]:
            if self._wants_the_rest(wrong):
                self._find_the_rest()
            else:  # the lit class first, and there the regions to mend before the objects that lack one
                self._mend(min(wrong, key=lambda each: (each.label != editor.label, not self._region(each))))
        self._delete(self._left_over())

    def wrong(self) -> list[Instance]:
        regions = self.editor.objects.values()
        return [each for each in self.truth if not any(self._is_right(region, each) for region in regions)]

    def _mend(self, true: Instance) -> None:
        before = self.editor.gestures.copy()
        while true in self.wrong() and self.spent[true] < MOST_GESTURES:
            self._gesture(true, self.editor.gestures - before)
            self.spent[true] += 1

    def _gesture(self, true: Instance, made: Counter[str]) -> None:
        editor, id = self.editor, self._region(true)
        region = editor.objects[id] if id else None
        if region and region.label != true.label and (bare := self._uncovered(id)):
            return editor.make(editor.preview("relabel", innermost_xy(bare), label=true.label))
        if not region and editor.label != true.label:
            return editor.light(true.label)

        now = self._iou(region.mask, true.mask) if region else 0
        clicks = self._clicks(true, region, roughly=made.total() > 2)
        if self.previews:
            best = max(clicks, key=lambda move: self._outcome(move, true), default=None)
            needed = min(now + _VISIBLE_GAIN, GOOD_IOU) if made["box"] else GOOD_IOU
            if best and self._outcome(best, true) >= needed:
                return editor.make(best)
        elif made["box"] and (click := next(clicks, None)):
            return editor.make(click)
        if made["box"] and region and (stroke := pointing.stroke(true.mask, region.mask)):
            cut = editor.preview("cut", *stroke)  # anyone can foresee a straight cut
            if self._outcome(cut, true) >= now + 2 * _VISIBLE_GAIN:
                return editor.make(cut)
        if editor.has_readings and made["tab"] < made["box"]:
            return editor.tab()
        if editor.label != true.label:
            return editor.light(true.label)
        return editor.make(editor.preview("box", *pointing.box(true.mask, self.rng)))

    def _clicks(self, true: Instance, region: Instance | None, roughly: bool) -> Iterator[Move]:
        """Point once with each key that could help, at the largest error first."""
        if region is None:
            places = {"click": true.mask}
        else:
            errors = {"add": true.mask - region.mask, "remove": region.mask - true.mask}
            places = dict(sorted(errors.items(), key=lambda item: -item[1].area))
            places["split"] = true.mask & region.mask
        for name, place in places.items():
            if place:
                yield self.editor.preview(name, pointing.inside(place, self.rng if roughly else None))

    def _outcome(self, move: Move, true: Instance) -> float:
        """Return the object's IoU after a move, or 0 if the move spoils a region that was right."""
        before, edit = move.canvas.objects, move.edit
        for id in {*edit.put, *edit.remove} & before.keys():
            owner = self._owner(before[id])
            if owner and not any(self._is_right(each, owner) for each in edit.put.values()):
                return 0
        return max((self._iou(each.mask, true.mask) for each in edit.put.values()), default=0)

    def _region(self, true: Instance) -> str | None:
        """Return the region that is most like an object, of those that are not right for another."""
        ious = {}
        for id, each in self.editor.objects.items():
            iou = self._iou(each.mask, true.mask)
            if iou >= (_RELATED_IOU if each.label == true.label else MIN_IOU) and not self._owner(each):
                ious[id] = iou
        return max(ious, key=ious.__getitem__, default=None)

    def _owner(self, region: Instance) -> Instance | None:
        return next((each for each in self.truth if self._is_right(region, each)), None)

    def _is_right(self, region: Instance, true: Instance) -> bool:
        return region.label == true.label and self._iou(region.mask, true.mask) >= GOOD_IOU

    def _wants_the_rest(self, wrong: Sequence[Instance]) -> bool:
        return (
            not self.editor.gestures["F"]
            and min(len(wrong), len(self.truth) - len(wrong)) >= _FOR_F
            and not any(self._region(each) for each in wrong)  # F would learn from the wrong regions too
        )

    def _find_the_rest(self) -> None:
        found = self.editor.find_rest()
        strays = self._strays(found)
        if len(strays) > len(found) - len(strays) + 1:
            self.editor.undo_find(found)
        else:
            self._delete(strays)

    def _strays(self, ids: Iterable[str]) -> list[str]:
        """List the regions that are neither like an object nor mostly a part of one."""
        masks = {id: self.editor.objects[id].mask for id in ids}
        return [
            id
            for id, mask in masks.items()
            if all(
                self._iou(mask, each.mask) < _RELATED_IOU and mask.overlap(each.mask) < mask.area / 2
                for each in self.truth
            )
        ]

    def _left_over(self) -> list[str]:
        """List the regions that remain when each object has the one most like it."""
        pairs = [
            (self._is_right(region, true), self._iou(region.mask, true.mask), id, number)
            for id, region in self.editor.objects.items()
            for number, true in enumerate(self.truth)
        ]
        kept: dict[str, int] = {}
        for is_right, iou, id, number in sorted(pairs, reverse=True):
            if iou >= _RELATED_IOU and (is_right or id not in kept) and number not in kept.values():
                kept[id] = number
        return [id for id in self.editor.objects if id not in kept]

    def _delete(self, ids: Sequence[str]) -> None:
        editor = self.editor
        for id in sorted(ids, key=lambda id: editor.objects[id].mask.area):
            if bare := self._uncovered(id):
                editor.make(editor.preview("delete", innermost_xy(bare)))
            else:
                editor.delete_from_list(id)

    def _uncovered(self, id: str) -> Mask:
        """Return the part of a region on which no smaller one lies."""
        whole = mask = self.editor.objects[id].mask
        for other, each in self.editor.objects.items():
            if other != id and each.mask.area <= whole.area:
                mask -= each.mask
        return mask
