"""Counts and areas of single images and tiles that add up: an object on a seam counts in one tile only."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.geometry.shape import EDGE_PX
from maskloop_core.reports.measurements import Measured
from maskloop_core.tiling.grid import is_cut, room
from maskloop_core.tiling.merge import meeting

_SAME_OBJECT_IOU = 0.4


class Tally(BaseModel):
    """What the results hold in one image or tile, and what it takes to count a person's labels alike."""

    window: Window
    extent: Window  # of the whole image
    pixel_m2: float | None
    found: dict[str, tuple[float, float]]  # by class: the count, and the area in pixels
    at_seams: list[Window]  # the whole boxes of the objects that reach another tile, or nearly

    def figures(
        self, classes: Sequence[str], labels: Sequence[Instance] | None, *, in_m2: bool
    ) -> np.ndarray:
        """Return (classes, 2): the count and area of `labels` on the tile, or else of the results."""
        totals = np.zeros((len(classes), 2))
        if labels is None:
            totals[:] = [self.found.get(label, (0, 0)) for label in classes]
        for instance in labels or ():
            if instance.label in classes:
                share = self._share(instance.mask.box_xyxy.shifted(*self.window[:2]))
                totals[classes.index(instance.label)] += share, instance.mask.area
        return totals * (1, self.pixel_m2 if in_m2 and self.pixel_m2 else 1)

    def _share(self, box: Window) -> float:
        """An object counts where its middle is. If the model missed it, the tiles on a seam share it."""
        if not is_cut(box, self.window, self.extent):
            return 1.0
        piece = Mask.filled(box)
        near = (whole for whole in self.at_seams if whole.intersection(box))
        fits = [(Mask.filled(whole).clipped(self.window).iou(piece), whole) for whole in near]
        if fits and max(fits)[0] > _SAME_OBJECT_IOU:
            return float(self.window.holds(*max(fits)[1].centre_xy))
        return 0.5 if room(box, self.window, self.extent) <= EDGE_PX else 1.0


def tally_tiles(measured: Measured) -> dict[str, Tally]:
    """Return a tally for each tile of an image, by the tile's name."""
    mosaic, scale = measured.mosaic, measured.scale
    tallies = [
        Tally(
            window=window,
            extent=mosaic.extent,
            pixel_m2=scale.pixel_m2(window) if scale else None,
            found={},
            at_seams=[],
        )
        for window in mosaic.tiles
    ]
    for position, index in meeting(list(mosaic.tiles), [each.mask.box_xyxy for each in mosaic.instances]):
        tally, instance = tallies[position], mosaic.instances[index]
        box, (count, area) = instance.mask.box_xyxy, tally.found.get(instance.label, (0, 0))
        inside = instance.mask.clipped(tally.window).area
        tally.found[instance.label] = count + tally.window.holds(*box.centre_xy), area + inside
        if inside and is_cut(box, tally.window, tally.extent):
            tally.at_seams.append(box)
    return {tile.name: tally for tile, tally in zip(mosaic.tiles.values(), tallies, strict=True)}
