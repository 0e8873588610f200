"""What a model finds in one image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from maskloop_core.dataset import Instance, Sample
from maskloop_core.images import Pixels
from maskloop_core.supervision import to_supervision
from maskloop_core.tiling.covering import TileScale

if TYPE_CHECKING:
    from PIL.Image import Image
    from supervision import Detections


@dataclass(frozen=True, slots=True)
class Prediction(Sequence[Instance]):
    """A sequence of instances that knows its image."""

    sample: Sample
    classes: tuple[str, ...]
    rgb: Pixels | None = field(default=None, compare=False, repr=False)  # if the image has no file
    scale: TileScale | None = field(default=None, compare=False)  # if a model chose one

    @overload
    def __getitem__(self, index: int) -> Instance: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Instance]: ...

    def __getitem__(self, index: int | slice) -> Instance | Sequence[Instance]:
        return self.sample.instances[index]

    def __len__(self) -> int:
        return len(self.sample.instances)

    def plot(self) -> Image:
        """Draw the instances on the image, with their numbers and a legend."""
        from maskloop_core.reports.overlays import draw_sample

        return draw_sample(self.sample, self.classes, rgb=self.rgb)

    def table(self) -> list[dict[str, Any]]:
        """Return a row of measurements for each instance, as `pandas.DataFrame` takes them."""
        from maskloop_core.reports.measurements import measure

        return measure(self.sample, rgb=self.rgb)

    def to_supervision(self) -> Detections:
        """Return the instances for supervision's trackers and annotators, if that package is installed."""
        return to_supervision(self.sample, self.classes)
