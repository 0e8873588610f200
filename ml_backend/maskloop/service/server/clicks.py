"""Working out which objects a labeller means from the points and boxes that the editor sends.

The editor resends every prompt of the latest shape and class, whichever object it was for, and never a box
together with points. Each answer replaces the pending suggestion. So the prompts are regrouped on every
click, with the help of the labeller's draft and of what this task was last answered.
"""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from maskloop_core.geometry.mask import Mask
from maskloop_core.label_studio.results import PromptRegion
from maskloop_models.sam2 import Prompt, ScoredMask

Segment = Callable[[Sequence[Prompt]], list[ScoredMask]]

_REMEMBERED_IMAGES = 256
_REMEMBERED_TARGETS = 256
_BOX_MEMORY_S = 120  # a draft is saved within seconds, and vouches for the box from then on
_BOX_MARGIN = 0.1  # of its size: how far outside a box a point still refines it
_GAP = 0.05  # of an object's size: the widest gap between two of its pieces


@dataclass(frozen=True, slots=True)
class Target:
    """One object, and the prompts that point it out. The first is a box or a positive point."""

    prompts: tuple[PromptRegion, ...]

    @property
    def anchor(self) -> PromptRegion:
        return self.prompts[0]

    @property
    def region_id(self) -> str:
        """Stays the same while the object is refined, so that the editor replaces its region."""
        return f"sam-{self.anchor.id}"

    def plus(self, point: PromptRegion) -> "Target":
        return Target((*self.prompts, point))

    def as_prompt(self) -> Prompt:
        points = [(each.point_xy, each.positive) for each in self.prompts if each.point_xy]
        return Prompt(self.anchor.box_xyxy, tuple(xy for xy, _ in points), tuple(sign for _, sign in points))


@dataclass(frozen=True, slots=True)
class Draft:
    """The labeller's unsubmitted work, a few seconds old."""

    saved_at: str = ""
    region_ids: frozenset[str] = frozenset()
    boxes: tuple[PromptRegion, ...] = ()


@dataclass(slots=True)
class _Session:
    """What one image of one task was answered."""

    masks: dict[Target, ScoredMask] = field(default_factory=dict)  # spares decoding the same prompts again
    answered: dict[str, Target] = field(default_factory=dict)  # by region id, latest last
    boxes: tuple[PromptRegion, ...] = ()  # the latest sent, which the draft may not hold yet
    boxes_sent_s: float = 0.0
    draft_when_boxes_sent: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Clicks:
    def __init__(self) -> None:
        self._sessions: OrderedDict[Hashable, _Session] = OrderedDict()
        self._lock = threading.Lock()

    def answer(
        self, image_key: Hashable, prompts: Sequence[PromptRegion], draft: Draft, segment: Segment
    ) -> list[tuple[Target, ScoredMask]]:
        """Return each object that is pointed out and not yet accepted, the latest first."""
        with self._lock:
            session = self._sessions.setdefault(image_key, _Session())
            self._sessions.move_to_end(image_key)
            if len(self._sessions) > _REMEMBERED_IMAGES:
                self._sessions.popitem(last=False)
        with session.lock:
            return _Grouping(session, draft, segment).answer(prompts)


@dataclass(frozen=True)
class _Grouping:
    session: _Session
    draft: Draft
    segment: Segment

    def answer(self, prompts: Sequence[PromptRegion]) -> list[tuple[Target, ScoredMask]]:
        session = self.session
        if boxes := tuple(prompt for prompt in prompts if prompt.box_xyxy):
            session.boxes, session.boxes_sent_s = boxes, time.monotonic()
            session.draft_when_boxes_sent = self.draft.saved_at
        targets = [self._as_refined(box) for box in self._unspent(boxes)]
        points = self._unspent([prompt for prompt in prompts if prompt.point_xy])
        if not boxes:
            targets = self._boxes_refined_by(points)
        for point in points:
            self._place(point, targets)

        answer = list(zip(targets, self._masks(targets), strict=True))
        for target in targets:
            session.answered.pop(target.region_id, None)
            session.answered[target.region_id] = target
        session.answered = dict(list(session.answered.items())[-_REMEMBERED_TARGETS:])
        session.masks = dict(list(session.masks.items())[-_REMEMBERED_TARGETS:])
        return answer[::-1]

    def _unspent(self, prompts: Sequence[PromptRegion]) -> list[PromptRegion]:
        """Drop the prompts of objects that the labeller has accepted."""
        accepted = self.draft.region_ids
        spent = {p for id, target in self.session.answered.items() if id in accepted for p in target.prompts}
        return [each for each in prompts if each not in spent and Target((each,)).region_id not in accepted]

    def _as_refined(self, box: PromptRegion) -> Target:
        """Drawing a second box does not undo the points that refined the first."""
        earlier = self.session.answered.get(Target((box,)).region_id)
        return earlier if earlier and earlier.anchor == box else Target((box,))

    def _boxes_refined_by(self, points: Sequence[PromptRegion]) -> list[Target]:
        """Return the pending boxes if a point lies in one of them. Otherwise the labeller has moved on."""
        session, pending = self.session, {box.id: box for box in self.draft.boxes}
        is_recent = time.monotonic() - session.boxes_sent_s < _BOX_MEMORY_S
        if is_recent and session.draft_when_boxes_sent == self.draft.saved_at:
            pending |= {box.id: box for box in session.boxes}
        boxes = self._unspent(list(pending.values()))
        is_refined = any(_refines(point, box) for point in points for box in boxes)
        return [Target((box,)) for box in boxes] if is_refined else []

    def _place(self, point: PromptRegion, targets: list[Target]) -> None:
        """Add the point to the object that it is meant for, or to a new one, and move that object last."""
        owner = self._owner(point, targets[::-1])
        if owner in targets:
            targets.remove(owner)
        if owner or point.positive:
            targets.append(owner.plus(point) if owner else Target((point,)))

    def _owner(self, point: PromptRegion, latest_first: list[Target]) -> Target | None:
        assert point.point_xy
        if not (latest_first or point.positive):
            # With Auto-Accept on, a negative point arrives alone, and can only correct an accepted object.
            earlier = [
                each for each in reversed(self.session.answered.values()) if each in self.session.masks
            ]
            return next((each for each in earlier if self._mask(each).contains(*point.point_xy)), None)
        for target in latest_first:
            if self._mask(target).contains(*point.point_xy):
                return target
        for target in latest_first:
            if _refines(point, target.anchor):
                return target
        if not point.positive:
            return latest_first[0]
        adjoining = (each for each in latest_first[:1] if not each.anchor.box_xyxy)
        return next(
            (each for each in adjoining if _adjoin(self._mask(each), self._mask(Target((point,))))), None
        )

    def _mask(self, target: Target) -> Mask:
        return self._masks([target])[0].mask

    def _masks(self, targets: list[Target]) -> list[ScoredMask]:
        known = self.session.masks
        if missing := [target for target in targets if target not in known]:
            known.update(zip(missing, self.segment([target.as_prompt() for target in missing]), strict=True))
        return [known[target] for target in targets]


def _refines(point: PromptRegion, box: PromptRegion) -> bool:
    if not (point.point_xy and box.box_xyxy) or point.label not in (None, box.label or point.label):
        return False
    (x, y), (x0, y0, x1, y1) = point.point_xy, box.box_xyxy
    margin_x, margin_y = _BOX_MARGIN * (x1 - x0), _BOX_MARGIN * (y1 - y0)
    return x0 - margin_x <= x <= x1 + margin_x and y0 - margin_y <= y <= y1 + margin_y


def _adjoin(first: Mask, second: Mask) -> bool:
    """The masks overlap, or would if one were nudged across a thin gap, such as a stem over a leaf."""
    gap = math.ceil(_GAP * math.sqrt(max(first.area, second.area))) + 1
    return any(first.overlap(second.shifted(dx, dy)) for dx in (0, -gap, gap) for dy in (0, -gap, gap))
