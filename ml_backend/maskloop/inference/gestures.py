"""What each gesture in an editor does to the objects of an image. Coordinates are pixels.

Nothing is remembered between gestures. No gesture makes a second object of one that is labelled already, and
none takes an object away unasked.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from maskloop_core.dataset import Instance
from maskloop_core.geometry import pieces
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window
from maskloop_core.geometry.pieces import Point
from maskloop_models.sam2 import Prompt
from maskloop_models.sam2.records import READINGS

Segment = Callable[[Prompt], Mask]

SAME_OBJECT_IOU, _SAME_OUTLINE_IOU = 0.5, 0.85
_INSIDE = 0.85  # of a mask's area, within another
_CRUMB = 0.05  # of an area: a piece below this is noise
_MAIN_PIECE = 0.25  # of a correction's area
_REMNANT = 0.1  # of an object: less than this is not worth keeping after a split
_SLIVER = 1 / 40  # of an object's size: half the width of what two outlines of one edge leave between them
# An object just made, or else just worked on, gets a part from this many times as far as the others.
_NEW_PULL, _LATEST_PULL = 3, 1.5
_REMEMBERED_CLICKS = 12


@dataclass(frozen=True, slots=True)
class Edit:
    put: Mapping[str, Instance] = field(default_factory=dict)  # by id: new objects, and changed ones
    remove: tuple[str, ...] = ()
    focus: str | None = None  # the object that was worked on
    select: bool = False  # nothing changes, and the focus is to be selected
    prompt: Prompt | None = None  # the clicks on the focus so far, for the next gesture to build on
    has_readings: bool = False
    note: str = ""


@dataclass(frozen=True)
class Canvas:
    """An image as the labeller has it. Each public method is a gesture."""

    objects: Mapping[str, Instance]  # by id; those near the gesture are enough
    segment: Segment
    label: str  # the current class
    new_id: str
    selected: str | None = None
    latest: str | None = None  # the focus of the last edit
    latest_prompt: Prompt | None = None
    reading: int = 0  # how often the labeller has asked for another outline

    def click(self, point: Point) -> Edit:
        """Outline a new object, or select the one under the point."""
        if hit := self._under(point):
            return Edit(focus=hit, select=True)
        prompt = _lone(point)
        return self._new(self._read(prompt, lambda mask: self._unclaimed(mask, point)), prompt)

    def box(self, corner: Point, opposite: Point) -> Edit:
        """Outline a new object. If it is labelled already, with a neighbour or in parts, mend that."""
        prompt = Prompt((*corner, *opposite))
        mask = self._read(prompt)
        if parts := self._parts_of(mask, prompt):
            largest, *others = parts
            whole = reduce(_joined, (self.objects[id].mask for id in others), mask)
            others_left = replace(self, objects={id: o for id, o in self.objects.items() if id not in parts})
            put = {largest: Instance(self.label, others_left._unclaimed(whole))}
            return Edit(put, tuple(others), largest, prompt=prompt, has_readings=not others)
        for id, old in self.objects.items():
            is_same_class = old.label == self.label
            if is_same_class and mask and mask.overlap(old.mask) >= _INSIDE * mask.area:
                return self._split_off(id, mask, prompt)
            if mask.iou(old.mask) >= (SAME_OBJECT_IOU if is_same_class else _SAME_OUTLINE_IOU):
                return Edit({id: Instance(self.label, mask)}, focus=id, prompt=prompt, has_readings=True)
        return self._new(self._unclaimed(mask), prompt)

    def add(self, point: Point) -> Edit:
        """Add the part under the point to an object. A part that is an object itself is merged in."""
        hit = self._under(point)
        owner = self._owner(point, hit)
        if owner is None:
            return self.click(point)
        old = self.objects[owner]
        if hit and hit != owner:
            return Edit(
                {owner: Instance(old.label, _joined(old.mask, self.objects[hit].mask))}, (hit,), owner
            )

        def with_part(found: Mask) -> Mask:
            part = self._unclaimed(found - old.mask, point, old.label, but=owner)
            return _joined(old.mask, _main_pieces(part, point))

        prompt = self._continued(owner, point, positive=True)
        return self._changed(owner, self._read(prompt, with_part, _lone(point)), prompt)

    def remove(self, point: Point) -> Edit:
        """Take the part under the point out of its object."""
        hit = self._under(point)
        if hit is None:
            return Edit(note="There is no region here to remove a part from.")
        old, prompt = self.objects[hit].mask, self._continued(hit, point, positive=False)

        def without_part(found: Mask) -> Mask:
            part = found if found.contains(*point) else old - found  # a lone click finds the part itself
            return _rest(old, _main_pieces(part, point))

        if mask := self._read(prompt, without_part, _lone(point)):
            return self._changed(hit, mask, prompt)
        return Edit(note="That would leave nothing of the region; Delete removes it.")

    def split(self, point: Point) -> Edit:
        """Make the thing under the point an object of its own."""
        hit = self._under(point)
        if hit is None:
            return self.click(point)
        prompt, old = _lone(point), self.objects[hit].mask
        edit = self._split_off(hit, self._read(prompt, lambda mask: mask & old), prompt)
        if len(edit.put) == 1:
            return replace(edit, note="This looks like one object. To split it, press Tab or cut across it.")
        return edit

    def cut(self, start: Point, end: Point) -> Edit:
        """Part an object along a stroke. Of several, it is the one nearest to the stroke's middle."""
        middle = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        for id in sorted(self.objects, key=lambda id: pieces.distance_px(self.objects[id].mask, middle)):
            old = self.objects[id]
            small, large = sorted(pieces.cut(old.mask, start, end), key=lambda side: side.area)
            if small:
                sides = {id: Instance(old.label, large), self.new_id: Instance(old.label, small)}
                return Edit(sides, focus=self.new_id)
        return Edit(note="Drag across a region to cut it in two.")

    def delete(self, point: Point) -> Edit:
        hit = self._under(point)
        return Edit(remove=(hit,), focus=hit) if hit else Edit()

    def relabel(self, point: Point) -> Edit:
        hit = self._under(point)
        if hit is None or self.objects[hit].label == self.label:
            return Edit(focus=hit)
        prompt = self.latest_prompt if hit == self.latest else None
        return Edit({hit: replace(self.objects[hit], label=self.label)}, focus=hit, prompt=prompt)

    def _under(self, point: Point) -> str | None:
        """Of objects that overlap, the smallest is on top."""
        hits = [id for id, each in self.objects.items() if each.mask.contains(*point)]
        return min(hits, key=lambda id: self.objects[id].mask.area, default=None)

    def _parts_of(self, mask: Mask, prompt: Prompt) -> list[str]:
        """List the objects that lie inside both a box and its mask, the largest first.

        They are of the current class, or else of another whose objects make up the whole mask between them.
        """
        box = Window(*(round(edge) for corner in prompt.corners_and_points for edge in corner))
        inside = mask.clipped(box)
        parts_by_class: dict[str, list[str]] = {}
        for id, each in self.objects.items():
            if each.mask.overlap(inside) >= _INSIDE * each.mask.area:
                parts_by_class.setdefault(each.label, []).append(id)
        wholes = (
            ids
            for ids in parts_by_class.values()
            if mask.iou(_union(self.objects[id].mask for id in ids)) >= _SAME_OUTLINE_IOU
        )
        parts = parts_by_class.get(self.label) or next(wholes, [])
        return sorted(parts, key=lambda id: -self.objects[id].mask.area)

    def _owner(self, point: Point, hit: str | None) -> str | None:
        """Choose the object that a part is for: the selected one, or else the nearest."""
        if self.selected in self.objects:
            return self.selected
        away = {id: pieces.distance_px(each.mask, point) for id, each in self.objects.items()}
        if hit and self.latest and self.latest in away:
            is_beside = away[self.latest] < max(self.objects[hit].mask.box_xyxy.size_hw)
            return self.latest if is_beside else hit
        if self.latest and self.latest in away:
            is_new = self.latest_prompt is not None and len(self.latest_prompt.points_xy) <= 1
            away[self.latest] /= _NEW_PULL if is_new else _LATEST_PULL
        return hit or min(away, key=away.__getitem__, default=None)

    def _continued(self, id: str, point: Point, *, positive: bool) -> Prompt:
        """Add a click to those that made an object. One that nobody clicked gets a click in its middle."""
        mask, earlier = self.objects[id].mask, self.latest_prompt
        if earlier is None or id != self.latest:
            x, y, reach = *map(int, point), math.ceil(math.sqrt(mask.area) / 3)
            elsewhere = mask - Mask.filled(Window(x - reach, y - reach, x + reach, y + reach))
            earlier = _lone(pieces.innermost_xy(elsewhere or mask))
            if positive:  # without a box, the region runs along any tape or hose that it touches
                earlier = replace(earlier, box_xyxy=mask.box_xyxy)
        # A click that the labeller has since overruled would only confuse SAM2.
        clicks = zip(earlier.points_xy, earlier.positive, strict=True)
        kept = [(xy, on) for xy, on in clicks if mask.contains(*xy) == on][-_REMEMBERED_CLICKS:]
        points_xy, signs = zip(*kept, (point, positive), strict=True)
        box = earlier.box_xyxy and _widened(earlier.box_xyxy, point) if positive else earlier.box_xyxy
        return Prompt(box, points_xy, signs, previous=mask)

    def _read(
        self, prompt: Prompt, finish: Callable[[Mask], Mask] = lambda mask: mask, other: Prompt | None = None
    ) -> Mask:
        """Return the likeliest outcome or, on request, the different ones of `other` in order of size."""
        first = finish(self.segment(prompt))
        if first and not self.reading:
            return first
        outcomes = [first] if first else []
        for index in range(READINGS):
            mask = finish(self.segment(replace(other or prompt, reading=index)))
            if mask and all(mask.iou(known) < 0.95 for known in outcomes):
                outcomes.append(mask)
        outcomes.sort(key=lambda mask: (mask.area < first.area, mask.area))
        return outcomes[self.reading % len(outcomes)] if outcomes else EMPTY_MASK

    def _unclaimed(
        self, mask: Mask, point: Point | None = None, label: str | None = None, but: str | None = None
    ) -> Mask:
        """Leave out what belongs to other objects of the class. Classes may overlap: a spot, its leaf."""
        rivals = [
            each.mask
            for id, each in self.objects.items()
            if id != but and (each.label == (label or self.label) or each.mask.iou(mask) > SAME_OBJECT_IOU)
        ]
        claimed = _union(rival for rival in rivals if rival.overlap(mask))
        return _rest(mask, claimed, point) if claimed else mask

    def _new(self, mask: Mask, prompt: Prompt) -> Edit:
        if not mask:
            return Edit(note="No new object was found here; try a box around it.")
        put = {self.new_id: Instance(self.label, mask)}
        return Edit(put, focus=self.new_id, prompt=prompt, has_readings=True)

    def _changed(self, id: str, mask: Mask, prompt: Prompt) -> Edit:
        put = {id: Instance(self.objects[id].label, mask)}
        return Edit(put, focus=id, prompt=prompt, has_readings=True)

    def _split_off(self, id: str, part: Mask, prompt: Prompt) -> Edit:
        """A part that is nearly the whole object is its new outline."""
        old = self.objects[id]
        if not part:
            return Edit(note="No separate object was found here; drag across the region to cut it.")
        rest = _rest(old.mask, part)
        if rest.area < _REMNANT * old.mask.area:
            return self._changed(id, part, prompt)
        put = {id: Instance(old.label, rest), self.new_id: Instance(old.label, part)}
        return Edit(put, focus=self.new_id, prompt=prompt, has_readings=True)


def _lone(point: Point) -> Prompt:
    return Prompt(points_xy=(point,), positive=(True,))


def _widened(box_xyxy: tuple[float, float, float, float], point: Point) -> tuple[float, float, float, float]:
    xs, ys = (*box_xyxy[::2], point[0]), (*box_xyxy[1::2], point[1])
    return min(xs), min(ys), max(xs), max(ys)


def _union(masks: Iterable[Mask]) -> Mask:
    return reduce(Mask.__or__, masks, EMPTY_MASK)


def _main_pieces(change: Mask, point: Point) -> Mask:
    """A correction stays where it was asked for, and leaves the rest of the outline alone."""
    return pieces.large_pieces(change, _MAIN_PIECE * change.area, point)


def _sliver_px(mask: Mask) -> int:
    return max(1, round(_SLIVER * math.sqrt(mask.area)))


def _rest(whole: Mask, part: Mask, keep_xy: Point | None = None) -> Mask:
    """Subtract, without the rim and crumbs that remain where the two outlines nearly agree."""
    rest, radius = whole - part, _sliver_px(whole)
    thick = pieces.grown(pieces.grown(rest, -radius), radius)
    rest -= pieces.grown(part, 2 * radius) - thick
    return pieces.large_pieces(rest, _CRUMB * rest.area, keep_xy)


def _joined(first: Mask, second: Mask) -> Mask:
    """Unite, and close the crack between outlines that nearly meet."""
    both = first | second
    radius = _sliver_px(both) + 1
    seam = pieces.grown(first, 2 * radius) & pieces.grown(second, 2 * radius)
    around = both.clipped(pieces.grown(seam, 2 * radius).box_xyxy)
    return both | (seam & pieces.grown(pieces.grown(around, radius), -radius))
