"""Taking the objects that are too large for an image's tiles from a view of the whole image."""

from collections.abc import Sequence

from maskloop_core.dataset import Instance
from maskloop_core.metrics.matching import score_of
from maskloop_core.tiling.probing import convincing_score

_LARGE = 0.6  # of a tile's side
_FRAGMENT = 0.5  # of an object's area, within a large one


def with_large_objects(
    tiled: Sequence[Instance], whole: Sequence[Instance], tile_px: int, threshold: float
) -> list[Instance]:
    """Let a large object replace its fragments if it is surer than they are; a clump of plants is not."""
    kept, added = list(tiled), []
    for large in (each for each in whole if max(each.mask.box_xyxy.size_hw) > _LARGE * tile_px):
        shared = {each: each.mask.overlap(large.mask) for each in kept if each.label == large.label}
        rivals = [score_of(each) for each, area in shared.items() if area > _FRAGMENT * large.mask.area]
        fragments = {each for each, area in shared.items() if area > _FRAGMENT * each.mask.area}
        if score_of(large) > max([convincing_score(threshold), *rivals, *map(score_of, fragments)]):
            kept = [each for each in kept if each not in fragments]
            added.append(large)
    return added + kept
