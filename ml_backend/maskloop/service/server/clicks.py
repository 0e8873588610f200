"""Answering Label Studio's own smart tools, for an editor without the add-on.

That editor resends every prompt of the latest shape and class, whichever object it was for, and never a box
together with points. Each answer replaces the pending suggestions, and no request says that they were
accepted or rejected. So the prompts are regrouped on every click, with the help of the labeller's draft,
which is up to five seconds old, and of what this image was last asked.
"""

import math
import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from maskloop.inference.gestures import SAME_OBJECT_IOU, Canvas, Segment
from maskloop.service.server.messages import MAX_PROMPTS, Saved
from maskloop.service.server.regions import Regions, on_image
from maskloop.studio.api import Json
from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.pieces import grown
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.label_studio.results import PromptRegion, read_prompts
from maskloop_models.sam2 import Prompt

_REMEMBERED_IMAGES = 64
_DRAFT_LAG_S = 15  # by then a draft holds a prompt, if the editor still does
_BOX_MARGIN = 0.1  # of its size: how far outside a box a point still refines it
_GAP = 0.05  # of an object's size: the widest gap between two of its pieces


@dataclass(frozen=True, slots=True)
class Target:
    """One object, and the prompts that point it out."""

    prompts: tuple[PromptRegion, ...]
    replaces: str | None = (
        None  # the region that it stands for. Accepting an answer under that id replaces it
    )
    corrects: Mask | None = None  # that region's mask, if the points add to it and take from it

    @property
    def anchor(self) -> PromptRegion:
        return self.prompts[0]

    @property
    def region_id(self) -> str:
        return self.replaces or f"sam-{self.anchor.id}"

    def plus(self, point: PromptRegion) -> "Target":
        return replace(self, prompts=(*self.prompts, point))

    def as_prompt(self) -> Prompt:
        points = [(each.point_xy, each.positive) for each in self.prompts if each.point_xy]
        return Prompt(self.anchor.box_xyxy, tuple(xy for xy, _ in points), tuple(sign for _, sign in points))


@dataclass(frozen=True, slots=True)
class _Sighting:
    """When a prompt first came."""

    time_s: float
    draft_saved_at: str


@dataclass(slots=True)
class _Session:
    """What one image of one task was asked and answered."""

    prompts: dict[PromptRegion, _Sighting] = field(default_factory=dict)  # oldest first
    answered: list[Target] = field(default_factory=list)
    masks: LRUCache[Target, Mask] = field(default_factory=lambda: LRUCache(4 * MAX_PROMPTS))
    lock: threading.Lock = field(default_factory=threading.Lock)


class Clicks:
    def __init__(self) -> None:
        self._sessions: LRUCache[Hashable, _Session] = LRUCache(_REMEMBERED_IMAGES)
        self._lock = threading.Lock()

    def answer(
        self,
        image_key: Hashable,
        context: list[Json],
        saved: Saved,
        config: LabelConfig,
        size_hw: tuple[int, int],
        item_index: int | None,
        segment: Segment,
    ) -> list[Json]:
        """Return the regions of the objects that are pointed out and not yet accepted, the latest first."""
        prompts = read_prompts(on_image(context, item_index), size_hw)
        if len(prompts) > MAX_PROMPTS:
            raise MaskloopError(f"A click may carry {MAX_PROMPTS} prompts; accept or delete some.")
        if not prompts:
            return []
        with self._lock:
            session = self._sessions.setdefault(image_key, _Session())
        with session.lock:
            results = on_image(saved.results, item_index)
            regions = Regions.read(results, config, size_hw)
            grouping = _Grouping(session, regions, saved.updated_at, segment)
            return [
                result
                for target in reversed(grouping.targets(prompts))
                for result in regions.write(target.region_id, grouping.instance(target), item_index)
            ]


@dataclass(frozen=True)
class _Grouping:
    session: _Session
    regions: Regions
    draft_saved_at: str
    segment: Segment

    def targets(self, sent: Sequence[PromptRegion]) -> list[Target]:
        session, accepted = self.session, self.regions.objects
        spent = {
            prompt
            for target in session.answered
            if not target.replaces and target.region_id in accepted
            for prompt in target.prompts
        }
        lately = [target for target in session.answered if self._is_unsaved(target.prompts[-1])]
        targets: list[Target] = []
        for prompt in self._pending(sent):
            if prompt not in spent and Target((prompt,)).region_id not in accepted:
                self._place(prompt, targets, sent, lately)
        # A stray negative point is no sign that what came before it is still wanted.
        if not any(prompt in sent for target in targets for prompt in target.prompts):
            return []
        session.answered = [*(t for t in session.answered if t.anchor in spent), *targets][-MAX_PROMPTS:]
        return targets

    def instance(self, target: Target) -> Instance:
        """A prompt without a class gives a region without one, unless there is only one to choose from."""
        config = self.regions.config
        if target.replaces in self.regions.objects:
            label = self.regions.objects[target.replaces].label
        else:
            label = self._label(target.anchor)
        only = config.classes[0] if len(config.classes) == 1 else ""
        return Instance(label if label in config.classes else only, self._mask(target))

    def _pending(self, sent: Sequence[PromptRegion]) -> list[PromptRegion]:
        """Put the other tool's prompts back among those sent, unless the draft shows them to be gone."""
        session, last = self.session, sent[-1]
        known = session.prompts or dict.fromkeys(self._drafted_boxes(sent), _Sighting(0, ""))
        now = _Sighting(time.monotonic(), self.draft_saved_at)

        def is_pending(prompt: PromptRegion) -> bool:
            is_of_other_tool = bool(prompt.box_xyxy) != bool(last.box_xyxy)
            is_there = prompt.id in self.regions.results or self._is_unsaved(prompt)
            return is_of_other_tool and is_there and prompt.label == last.label  # Accept gives all one class

        kept = {prompt: seen for prompt, seen in known.items() if prompt in sent or is_pending(prompt)}
        session.prompts = kept | {prompt: now for prompt in sent if prompt not in kept}
        return list(session.prompts)

    def _drafted_boxes(self, sent: Sequence[PromptRegion]) -> list[PromptRegion]:
        """After a restart, only the draft knows of the box that a point refines."""
        results = [result for own in self.regions.results.values() for result in own]
        drafted = read_prompts(results, self.regions.size_hw)
        return [box for box in drafted if any(_refines(point, box) for point in sent)]

    def _is_unsaved(self, prompt: PromptRegion) -> bool:
        """The prompt is newer than the draft, which therefore says nothing of its fate."""
        seen = self.session.prompts.get(prompt)
        if seen is None:
            return False
        return seen.draft_saved_at == self.draft_saved_at and time.monotonic() - seen.time_s < _DRAFT_LAG_S

    def _place(
        self, prompt: PromptRegion, targets: list[Target], sent: Sequence[PromptRegion], lately: list[Target]
    ) -> None:
        """Add the prompt to the object that it is meant for, or to a new one, and move that object last."""
        if prompt.point_xy and (owner := self._owner(prompt, targets[::-1])):
            targets.remove(owner)
            targets.append(self._refined(owner, prompt))
        elif prompt.positive:
            fresh, taken = Target((prompt,)), {target.region_id for target in targets}
            same = (id for id in self.regions.objects if id not in taken and self._is_meant(id, fresh))
            targets.append(replace(fresh, replaces=next(same, None)))
        elif target := self._trimmed(prompt, targets, sent, lately):
            targets[:] = [*(each for each in targets if each.region_id != target.region_id), target]

    def _owner(self, point: PromptRegion, latest_first: list[Target]) -> Target | None:
        assert point.point_xy
        for target in latest_first:
            if self._mask(target).contains(*point.point_xy):
                return target
        if not point.positive:
            return next((target for target in latest_first if _refines(point, target.anchor)), None)
        boxed = [target for target in latest_first if _refines(point, target.anchor)]
        for target in boxed or [each for each in latest_first[:1] if not each.anchor.box_xyxy]:
            old = self.regions.objects.get(target.replaces or "")
            if old and not target.corrects and old.mask.contains(*point.point_xy):
                return None  # the second of two objects under one region
            is_boxed_for_sure = target.anchor.id in self.regions.results and target in boxed
            if is_boxed_for_sure or _adjoin(
                old.mask if old else self._mask(target), self._mask(Target((point,)))
            ):
                return target
        return None

    def _refined(self, target: Target, point: PromptRegion) -> Target:
        """A click on a region and then one beside it add a part to that region."""
        assert point.point_xy
        old = self.regions.objects.get(target.replaces or "")
        if (
            old
            and target.anchor.point_xy
            and len(target.prompts) == 1
            and not old.mask.contains(*point.point_xy)
        ):
            target = replace(target, corrects=old.mask)
        return target.plus(point)

    def _trimmed(
        self, point: PromptRegion, targets: list[Target], sent: Sequence[PromptRegion], lately: list[Target]
    ) -> Target | None:
        """Find what a negative point outside every pending object is meant for."""
        assert point.point_xy
        taken = {target.region_id for target in targets}
        for id, old in self.regions.objects.items():
            if id not in taken and old.mask.contains(*point.point_xy):
                return Target((point,), id, old.mask)
        for target in lately:  # Auto-Accept has taken it, and no draft shows it yet
            if point not in target.prompts and not targets and self._mask(target).contains(*point.point_xy):
                return target.plus(point)
        return targets[-1].plus(point) if targets and targets[-1].anchor in sent else None

    def _is_meant(self, id: str, fresh: Target) -> bool:
        """Whether a new prompt is about an existing region. A spot on a leaf is not about the leaf."""
        old, anchor = self.regions.objects[id], fresh.anchor
        if anchor.point_xy and not old.mask.contains(*anchor.point_xy):
            return False
        is_of_its_class = bool(anchor.point_xy) and self._label(anchor) in ("", old.label)
        return is_of_its_class or self._mask(fresh).iou(old.mask) >= SAME_OBJECT_IOU

    def _label(self, prompt: PromptRegion) -> str:
        return dict(self.regions.config.aliases).get(prompt.label or "", prompt.label or "")

    def _mask(self, target: Target) -> Mask:
        key = target if target.corrects else Target(target.prompts)
        if key not in self.session.masks:
            self.session.masks[key] = self._corrected(target) if target.corrects else self._outlined(target)
        return self.session.masks[key]

    def _outlined(self, target: Target) -> Mask:
        """The mask from before the last click, if it is remembered, spares replaying the others."""
        previous = self.session.masks.get(Target(target.prompts[:-1]))
        return self.segment(replace(target.as_prompt(), previous=previous or None))

    def _corrected(self, target: Target) -> Mask:
        """Treat each point as the add-on's Shift+click or Alt+click."""
        assert target.corrects
        id, instance, memo = target.region_id, Instance("", target.corrects), None
        for point in target.prompts:
            if point.point_xy and point.positive != instance.mask.contains(*point.point_xy):
                canvas = Canvas({id: instance}, self.segment, "", id, latest=id, latest_prompt=memo)
                edit = canvas.add(point.point_xy) if point.positive else canvas.remove(point.point_xy)
                instance, memo = edit.put.get(id, instance), edit.prompt
        return instance.mask


def _refines(point: PromptRegion, box: PromptRegion) -> bool:
    if not (point.point_xy and box.box_xyxy):
        return False
    (x, y), (x0, y0, x1, y1) = point.point_xy, box.box_xyxy
    margin_x, margin_y = _BOX_MARGIN * (x1 - x0), _BOX_MARGIN * (y1 - y0)
    return x0 - margin_x <= x <= x1 + margin_x and y0 - margin_y <= y <= y1 + margin_y


def _adjoin(first: Mask, second: Mask) -> bool:
    """The masks overlap, or would but for a thin gap, such as a stem over a leaf."""
    smaller, larger = sorted((first, second), key=lambda mask: mask.area)
    return grown(smaller, math.ceil(_GAP * math.sqrt(larger.area)) + 1).overlap(larger) > 0
