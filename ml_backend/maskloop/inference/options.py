"""What the user may choose when everything is labelled."""

from dataclasses import dataclass, field, replace

from maskloop_core.dataset import Provenance
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.mosaic import Mosaic
from maskloop_core.notes import Notes
from maskloop_core.reports.results import Outputs
from maskloop_core.reports.units import Area


@dataclass(frozen=True)
class LabellingOptions:
    min_score: float | None = None  # by default the model's own
    min_area: Area | None = None
    bands: Bands = ()
    every: int = 1  # of a video's frames
    outputs: Outputs = field(default_factory=Outputs)

    def without_small(self, mosaic: Mosaic, notes: Notes) -> Mosaic:
        """Drop the model's smallest objects, but not the reference that says how small they are."""
        units = self.outputs.units
        if self.min_area is None:
            return mosaic
        if (least_px := self.min_area.in_pixels(units.scale(mosaic, Notes()), mosaic.extent)) is None:
            notes.add("The minimum area was not applied, since the image has no real sizes", mosaic.name)
            return mosaic
        reference = units.reference and units.reference.label
        kept = tuple(
            each
            for each in mosaic.instances
            if each.mask.area >= least_px
            or each.provenance is not Provenance.MODEL
            or each.label == reference
        )
        return replace(mosaic, instances=kept)
