"""Answering each prompt from the view that shows its object best: a tile for a seedling, the frame for a row.

SAM2 sees 1024 px, in which a 24 px seedling of a 20-megapixel frame is about one cell of its output. The
tiles lie on a fixed grid, the one that pre-labelling uses, so the first click in a tile pays for the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from maskloop.embeddings import EmbeddingStore, ImageEncoder, View
from maskloop_core.mask import Window
from maskloop_core.tiling.grid import grid, is_cut, roomiest_tile
from maskloop_models.sam2 import Decoder, Prompt, ScoredMask
from maskloop_models.sam2.records import INPUT_PX

_WORTH_ZOOMING = 1.5  # a tile must magnify at least this much to earn its encoding
_SCALE_STEP = 4  # an object too large for a tile's overlap is large enough in a tile this much wider
_SHARP_PX = 64  # an object of this size in SAM2's input gains little from a closer view


def segment(
    store: EmbeddingStore,
    encoder: ImageEncoder,
    decoder: Decoder,
    path: Path,
    size_hw: tuple[int, int],
    prompts: Sequence[Prompt],
) -> list[ScoredMask]:
    """Return a mask for each prompt. Prompts and masks are in the image's coordinates."""
    whole = Window.whole(size_hw)

    def answer(prompt: Prompt, window: Window) -> ScoredMask:
        features = store.get(encoder, View(path, None if window == whole else window))
        (found,) = decoder.decode(features, window.size_hw, [_within(prompt, window)])
        return replace(found, mask=found.mask.shifted(window.x0, window.y0))

    def closest_answer(prompt: Prompt) -> ScoredMask:
        for tile in _tiles_for(prompt, size_hw):
            found = answer(prompt, tile)
            if found.mask and not is_cut(found.mask.box_xyxy, tile, whole):
                return found
        return answer(prompt, whole)

    return [closest_answer(prompt) for prompt in prompts]


def views_ahead(path: Path, size_hw: tuple[int, int]) -> list[View]:
    """List the views that clicks on an image can need, the most needed first."""
    tiles = [tile for side in reversed(_tile_sides(size_hw)) for tile in grid(size_hw, (side, side))]
    return [View(path), *(View(path, tile) for tile in tiles)]


def _tile_sides(size_hw: tuple[int, int]) -> list[int]:
    sides, side = [], INPUT_PX
    while side * _WORTH_ZOOMING < max(size_hw):
        sides.append(side)
        side *= _SCALE_STEP
    return sides


def _tiles_for(prompt: Prompt, size_hw: tuple[int, int]) -> Iterator[Window]:
    """Yield the tiles that hold the prompt and show it better than the next wider view, closest first."""
    xs, ys = zip(*prompt.corners_and_points, strict=True)
    extent = Window(int(min(xs)), int(min(ys)), int(max(xs)) + 1, int(max(ys)) + 1)
    for side in _tile_sides(size_hw):
        tile = roomiest_tile(extent, size_hw, (side, side))
        if not is_cut(extent, tile, Window.whole(size_hw)):
            yield tile


def _within(prompt: Prompt, window: Window) -> Prompt:
    dx, dy = window.x0, window.y0
    box = prompt.box_xyxy
    return Prompt(
        box and (box[0] - dx, box[1] - dy, box[2] - dx, box[3] - dy),
        tuple((x - dx, y - dy) for x, y in prompt.points_xy),
        prompt.positive,
    )
