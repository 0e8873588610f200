"""Finding the other objects of an image from a few examples on it, tile by tile."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from maskloop.embeddings.encoders import FOR_DECODING, Encoders
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.pieces import large_pieces
from maskloop_core.images import as_raster
from maskloop_core.images.tiles import ImageArray, Tile
from maskloop_core.metrics.matching import best_first, iou_matrix, score_of
from maskloop_core.metrics.threshold import SHOW_NOTHING
from maskloop_core.tiling import cut_instances, grid, merge_tiles
from maskloop_core.tiling.merge import hull, meeting
from maskloop_models.sam2 import Decoder
from maskloop_models.sam2.records import INPUT_PX
from maskloop_models.similarity import scoring
from maskloop_models.similarity.appearance import NEEDS, Appearance, TileExamples, contrasts, coverage, pooled
from maskloop_models.similarity.candidates import Candidate, LikenessMap, find_candidates, on_map, redrawn

if TYPE_CHECKING:  # it brings PyTorch, which a search without a model does not need
    from maskloop.loop.loop_model import LoopModel

THRESHOLD = 0.3
LOWEST_SCORE = 0.05
FEATURES = tuple(dict.fromkeys([*NEEDS, *FOR_DECODING]))

_SEEN_PX = 36  # the least that a typical example should measure in the encoder's input
_WORTH_CUTTING = 1.5  # an image must be this much larger than its tiles
_TEACHING_TILES = 8
_TAKEN = 0.4  # of an object: if more of it lies on another, they are the same
_RAGGED_BELOW = 0.8  # SAM2's score
_MODEL_SHARE, _LOWEST_PROPOSAL = 0.5, 0.15


class _Learned(NamedTuple):
    appearance: Appearance
    standard: scoring.Standard


class Weighed(NamedTuple):
    """A tile's candidates, with a row of `cues` and a class for each."""

    candidates: list[Candidate]
    cues: np.ndarray
    labels: list[str]


@dataclass(frozen=True, eq=False)
class Search:
    """It keeps what each tile gave, so a caller may take one tile at a time and stop at any."""

    encoders: Encoders
    decoder: Decoder
    image: Tile
    examples: Sequence[Instance]
    rejected: Sequence[Mask] = ()
    model: LoopModel | None = None
    area: Mask | None = None  # if given, only what reaches into it is looked for
    earlier: Sequence[Instance] = ()  # what the last search found, and the user has left standing
    tiles: Sequence[Window] = ()  # in place of those that the examples or the model call for
    _found: dict[Window, list[Instance]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        whole = Window.whole(self.image.size_hw)
        if not self.examples:
            raise MaskloopError("There is no example to learn from; outline a few objects first.")
        for number, box in enumerate((each.mask.box_xyxy for each in self.examples), 1):
            if whole.intersection(box) != box:
                raise MaskloopError(
                    f"Example {number} is empty or reaches beyond the {whole.x1}x{whole.y1} pixels of the "
                    "image; give objects of this image."
                )

    @cached_property
    def windows(self) -> list[Window]:
        """The tiles to search, from the examples outwards."""
        return [each for each in self._grid if not self.area or self.area.clipped(each)]

    @cached_property
    def _grid(self) -> list[Window]:
        source = self.image.image.pixels if isinstance(self.image.image, ImageArray) else self.image.image
        size_hw, bands = self.image.size_hw, self.image.bands
        if self.tiles:
            windows = list(self.tiles)
        elif self._model:
            windows = list(self._model.tiles(source, bands))
        else:
            side = _tile_side(median(math.sqrt(each.mask.area) for each in self.examples), max(size_hw))
            raster = None if isinstance(source, np.ndarray) else as_raster(source, bands)
            windows = [each for each in grid(size_hw, (side, side)) if not raster or raster.has_data(each)]
        centre_xy = hull([each.mask.box_xyxy for each in self.examples]).centre_xy
        return sorted(windows, key=lambda window: math.dist(window.centre_xy, centre_xy))

    def in_tile(self, window: Window) -> list[Instance]:
        """Return what a tile holds, in its own pixels, down to `LOWEST_SCORE`."""
        if window not in self._found:
            self._found[window] = self._search(window)
        return self._found[window]

    def merged(self, tile_count: int | None = None) -> list[Instance]:
        """Return the objects of the first tiles, or of all, best first."""
        searched = {window: self.in_tile(window) for window in self.windows[:tile_count]}
        found = merge_tiles({window: searched.get(window, []) for window in self._grid})
        found = [each for each in found if not self.area or self.area.overlap(each.mask)]
        return best_first(found[index] for index in self._unclaimed([each.mask for each in found]))

    def likeness(self, window: Window) -> np.ndarray:
        """Return (64, 64) values over a tile: 1 where it is like the examples, and 0 on the background."""
        appearance = self._learned.appearance
        return appearance.likeness(appearance.cells(self.encoders.features(self.image.cut(window), NEEDS)))

    def weigh(self, window: Window, proposed: Sequence[Instance] = ()) -> Weighed:
        """Outline and describe the look-alikes in a tile. The `proposed` objects join them."""
        features, size_hw = self.encoders.features(self.image.cut(window), FEATURES), window.size_hw
        appearance, standard = self._learned
        cells, taken = (
            appearance.cells(features),
            [each.mask for each in cut_instances(self.examples, window)],
        )
        tile = LikenessMap.of(appearance.likeness(cells), taken, size_hw)
        offered = find_candidates(self.decoder, features, size_hw, tile, standard.areas)
        earlier = _as_candidates(cut_instances(self.earlier, window), size_hw)
        offered += earlier + _as_candidates(proposed, size_hw)
        kept = self._unclaimed([each.mask.shifted(window.x0, window.y0) for each in offered])
        if not (candidates := [offered[index] for index in kept]):
            return Weighed([], np.zeros((0, len(scoring.WEIGHTS))), [])
        shares = coverage([each.on_map for each in candidates], tile.likeness.shape)
        objects, standing = pooled(cells, shares), [each.on_map for each in earlier]
        cues = scoring.cues(
            candidates, objects, contrasts(cells, shares), tile, appearance, standard, standing
        )
        return Weighed(candidates, cues, appearance.classify(objects))

    @cached_property
    def _model(self) -> LoopModel | None:
        """A model that knows none of the examples' classes has no say, nor has one that shows nothing."""
        if self.model is None or self.model.threshold >= SHOW_NOTHING:
            return None
        labels = {each.label for each in self.examples}
        return None if labels.isdisjoint(self.model.detector.labels) else self.model

    @cached_property
    def _learned(self) -> _Learned:
        # An object that was deleted and then drawn anew only had a wrong outline.
        strays = [Instance("", self.rejected[i]) for i in _clear_of(self.rejected, self._example_masks, 0.1)]
        tiles = [
            TileExamples(
                self.encoders.features(self.image.cut(window), NEEDS),
                window.size_hw,
                cut_instances(self.examples, window),
                [each.mask for each in cut_instances(strays, window)],
            )
            for window in _teaching_windows(self._grid, [*self.examples, *strays])
        ]
        if not any(tile.examples for tile in tiles):
            raise MaskloopError("The examples lie where the image has no data; give objects of this image.")
        appearance = Appearance.learn(tiles)
        return _Learned(appearance, scoring.Standard.of(appearance, tiles))

    def _search(self, window: Window) -> list[Instance]:
        tile = self.image.cut(window)
        proposed = []
        if model := self._model:
            from maskloop.loop.box_to_mask import find_instances

            proposed = find_instances(model.encoders, model.detector, model.decoder, tile, _LOWEST_PROPOSAL)
        candidates, cues, labels = self.weigh(window, proposed)
        scores = scoring.chances(cues)
        if model and candidates:
            scores, labels = _with_model(model, proposed, candidates, scores, labels)
        features, found = self.encoders.features(tile, FOR_DECODING), []
        taken = np.zeros(window.size_hw, bool)
        for example in cut_instances(self.examples, window):
            taken[example.mask.box_xyxy.slices] |= example.mask.crop()
        for index in scoring.distinct(candidates, scores, LOWEST_SCORE):
            mask, score = candidates[index].mask, round(float(scores[index]), 4)
            if candidates[index].score < _RAGGED_BELOW and score > THRESHOLD / 2:
                mask = redrawn(self.decoder, features, window.size_hw, candidates[index])
            free = Mask.from_array(mask.crop() & ~taken[mask.box_xyxy.slices], mask.box_xyxy[:2])
            if mask := mask if free.area == mask.area else large_pieces(free, free.area / 10):
                found.append(Instance(labels[index], mask, Provenance.MODEL, score))
        return found

    @property
    def _example_masks(self) -> list[Mask]:
        return [each.mask for each in self.examples]

    def _unclaimed(self, masks: Sequence[Mask]) -> list[int]:
        """Return the positions of the masks that are neither an example nor a rejected object."""
        return _clear_of(masks, [*self._example_masks, *self.rejected], _TAKEN, self._example_masks)


def _as_candidates(instances: Sequence[Instance], size_hw: tuple[int, int]) -> list[Candidate]:
    """Their outlines are finished, so they get a score that has them left as they are."""
    return [Candidate(each.mask, on_map(each.mask, size_hw), _RAGGED_BELOW) for each in instances]


def _clear_of(
    masks: Sequence[Mask], others: Sequence[Mask], share: float, never_around: Sequence[Mask] = ()
) -> list[int]:
    """Return the positions of those that lie on the `others` by no more than a share of their area."""
    covered, enclosing = [0] * len(masks), set()
    protected = set(never_around)
    for ours, theirs in meeting(*([mask.box_xyxy for mask in each] for each in (masks, others))):
        covered[ours] += (shared := masks[ours].overlap(others[theirs]))
        if shared > share * others[theirs].area and others[theirs] in protected:
            enclosing.add(ours)
    return [i for i, mask in enumerate(masks) if covered[i] <= share * mask.area and i not in enclosing]


def _tile_side(example_px: float, image_px: int) -> int:
    """Return the widest view that shows the examples well. Its sides are those of clicks and of the loop."""
    widest = example_px * INPUT_PX / _SEEN_PX
    side = INPUT_PX << max(0, math.floor(math.log2(widest / INPUT_PX)))
    return side if image_px > max(widest, _WORTH_CUTTING * side) else image_px


def _teaching_windows(windows: Sequence[Window], objects: Sequence[Instance]) -> list[Window]:
    """Choose the few tiles that hold most of the objects. Each class counts alike, however rare."""
    counts = Counter(each.label for each in objects)
    worth = np.array([1 / counts[each.label] for each in objects])
    centres = np.array([each.mask.box_xyxy.centre_xy for each in objects])
    holds = np.array([((centres >= window[:2]) & (centres < window[2:])).all(axis=1) for window in windows])
    chosen: list[Window] = []
    while len(chosen) < _TEACHING_TILES and len(windows) and (gains := holds @ worth).any():
        chosen.append(windows[gains.argmax()])
        worth[holds[gains.argmax()]] = 0
    return chosen


def _with_model(
    model: LoopModel,
    proposed: Sequence[Instance],
    candidates: Sequence[Candidate],
    scores: np.ndarray,
    labels: Sequence[str],
) -> tuple[np.ndarray, list[str]]:
    """Give the model half of the say on the classes that it knows, and its own class where it agrees."""
    ious = iou_matrix([Instance("", each.mask) for each in candidates], proposed)
    theirs = np.interp([score_of(each) for each in proposed], [0, model.threshold, 1], [0, THRESHOLD, 1])
    backing = (ious > 0.5) * ious * theirs
    is_known = np.isin(labels, model.detector.labels)
    blended = scores + is_known * _MODEL_SHARE * (backing.max(axis=1, initial=0) - scores)
    return blended, [
        proposed[row.argmax()].label if known and row.max(initial=0) >= THRESHOLD else label
        for label, known, row in zip(labels, is_known, backing, strict=True)
    ]
