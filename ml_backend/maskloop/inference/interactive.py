"""Answering each prompt from the view that shows its object best: a tile for a seedling, the frame for a row.

SAM2 sees 1024 px, in which a 24 px seedling of a 20-megapixel frame is about one cell of its output. The
tiles lie on a fixed grid, the one that pre-labelling uses, so the first click in a tile pays for the rest.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import compress, pairwise
from pathlib import Path

import numpy as np

from maskloop.embeddings import EmbeddingStore
from maskloop.embeddings.store import ImageEncoder
from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels, is_tiff
from maskloop_core.images.tiles import Tile
from maskloop_core.tiling.grid import grid, is_cut, roomiest_tile
from maskloop_models.sam2 import Decoder, Prompt, ScoredMask
from maskloop_models.sam2.encoder import stretch_to_input
from maskloop_models.sam2.records import INPUT_PX, LOGIT_GRID

_WORTH_ZOOMING = 1.5  # a tile must magnify at least this much to earn its encoding
_SCALE_STEP = 4  # an object too large for a tile's overlap is large enough in a tile this much wider
_SHARP_PX = 96  # an object of this size in SAM2's input gains little from a closer view
_VISIBLE_PX = 64  # and below this size, a point rarely finds it
_MAYBE_PART = 1 / 8  # of a tile's side: a mask this large may be one leaf of a larger plant
_CLEARLY_BETTER = 0.1  # in SAM2's score


def segment(
    store: EmbeddingStore,
    encoder: ImageEncoder,
    decoder: Decoder,
    path: Path,
    size_hw: tuple[int, int],
    prompts: Sequence[Prompt],
    *,
    close_ups: bool = False,
    bands: Bands = (),
) -> list[ScoredMask]:
    """Return a mask for each prompt. Prompts and masks are in the image's coordinates.

    A point does not say how large its object is. It is tried on a tile first, because on the whole frame
    SAM2 confidently outlines the bed around a seedling; among `close_ups`, on the whole frame first.
    """
    whole, frame = Window.whole(size_hw), Tile(path, bands=bands)
    reading: Future[Pixels] | None = None

    def answer(prompt: Prompt, window: Window) -> ScoredMask:
        nonlocal reading
        if window == whole:
            features = store.get(encoder, frame, rgb=reading.result() if reading else None)
        else:
            tile = replace(frame, window=window)
            # Decoding a JPEG takes one core, so another reads the reduced frame, in case that is needed next.
            is_new = not (reading or store.has(encoder, tile) or store.has(encoder, frame))
            if is_new and not is_tiff(path):
                reader = ThreadPoolExecutor(1)
                reading = reader.submit(lambda: stretch_to_input(frame.read(INPUT_PX)))
                reader.shutdown(wait=False)
            features = store.get(encoder, tile)
        (found,) = decoder.decode(features, window.size_hw, [_within(prompt, window, whole)])
        return replace(found, mask=found.mask.shifted(window.x0, window.y0))

    return [_best_answer(prompt, cache(partial(answer, prompt)), size_hw, close_ups) for prompt in prompts]


def _best_answer(
    prompt: Prompt, answer: Callable[[Window], ScoredMask], size_hw: tuple[int, int], close_ups: bool
) -> ScoredMask:
    whole = Window.whole(size_hw)
    is_of_unknown_size = prompt.box_xyxy is None and not prompt.previous

    def is_visible_in_frame() -> bool:
        return _seen_px(answer(whole).mask.box_xyxy, max(size_hw)) >= _VISIBLE_PX

    if close_ups and is_of_unknown_size and is_visible_in_frame():
        return answer(whole)
    for tile in _tiles_for(prompt, size_hw):
        found = answer(tile)
        if not found.mask or is_cut(found.mask.box_xyxy, tile, whole):
            continue
        is_part = (
            is_of_unknown_size
            and prompt.reading is None
            and max(found.mask.box_xyxy.size_hw) > _MAYBE_PART * max(tile.size_hw)
            and found.score + _CLEARLY_BETTER < 1  # or no other answer can be
            and found.score + _CLEARLY_BETTER < answer(whole).score
            and is_visible_in_frame()
        )
        if not is_part:
            return found
    return answer(whole)


def tiles_ahead(path: Path, size_hw: tuple[int, int], *, close_ups: bool = False) -> list[Tile]:
    """List the views that clicks on an image are likely to need, the whole image first."""
    sides = [] if close_ups else _tile_sides(size_hw)
    return [Tile(path), *(Tile(path, tile) for side in sides for tile in grid(size_hw, (side, side)))]


def _tile_sides(size_hw: tuple[int, int]) -> list[int]:
    sides, side = [], INPUT_PX
    while side * _WORTH_ZOOMING < max(size_hw):
        sides.append(side)
        side *= _SCALE_STEP
    return sides


def _tiles_for(prompt: Prompt, size_hw: tuple[int, int]) -> Iterator[Window]:
    """Yield the tiles that hold the object and show it better than the next wider view, closest first."""
    on_object = (True, True, *prompt.positive) if prompt.box_xyxy else prompt.positive
    points = list(compress(prompt.corners_and_points, on_object))
    if prompt.previous:
        points += [prompt.previous.box_xyxy[:2], prompt.previous.box_xyxy[2:]]
    if not points:
        return
    xs, ys = zip(*points, strict=True)
    extent = Window(int(min(xs)), int(min(ys)), math.ceil(max(xs)), math.ceil(max(ys)))
    for side, wider_side in pairwise([*_tile_sides(size_hw), max(size_hw)]):
        tile = roomiest_tile(extent, size_hw, (side, side))
        if _seen_px(extent, wider_side) < _SHARP_PX and not is_cut(extent, tile, Window.whole(size_hw)):
            yield tile


def _seen_px(box: Window, view_side: int) -> float:
    return max(box.size_hw) * INPUT_PX / view_side


def _within(prompt: Prompt, window: Window, whole: Window) -> Prompt:
    """Move a prompt into a window, without the negative points that lie outside it."""
    if window == whole:
        return prompt
    x0, y0, x1, y1 = window
    box, clicks = prompt.box_xyxy, zip(prompt.points_xy, prompt.positive, strict=True)
    kept = [((x - x0, y - y0), on) for (x, y), on in clicks if on or (x0 <= x < x1 and y0 <= y < y1)]
    return Prompt(
        box and (box[0] - x0, box[1] - y0, box[2] - x0, box[3] - y0),
        tuple(point for point, _ in kept),
        tuple(on for _, on in kept),
        sketch=None if prompt.sketch is None else _sketch_within(prompt.sketch, window, whole),
        previous=prompt.previous and prompt.previous.clipped(window).shifted(-x0, -y0),
        reading=prompt.reading,
    )


def _sketch_within(sketch: np.ndarray, window: Window, whole: Window) -> np.ndarray:
    """Sample a grid that spans the frame at the centres of one that spans the window."""
    centres = (np.arange(LOGIT_GRID) + 0.5) / LOGIT_GRID
    rows = (window.y0 + centres * window.size_hw[0]) / whole.y1 * sketch.shape[0]
    columns = (window.x0 + centres * window.size_hw[1]) / whole.x1 * sketch.shape[1]
    return sketch[np.ix_(rows.astype(int), columns.astype(int))]
