"""How large an image's pixels are in the world."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from maskloop_core.dataset import Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.drones import locate_frame
from maskloop_core.geo.mosaic import Mosaic
from maskloop_core.geo.placement import Source
from maskloop_core.geometry.mask import Window
from maskloop_core.geometry.shape import rotated_rectangle, touches_edge
from maskloop_core.names import class_name
from maskloop_core.notes import Notes

_METRES_IN = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
_NUMBER, _UNIT = r"\s*(\d*[.,]?\d+)\s*", f"({'|'.join(_METRES_IN)})"
_REFERENCE = re.compile(rf"(.+)={_NUMBER}{_UNIT}\s*", re.IGNORECASE)
_AREA = re.compile(rf"{_NUMBER}(?:px|{_UNIT}\^?[2²])?\s*", re.IGNORECASE)
_AGREEMENT = 0.1  # between the lengths of several reference objects in one image


class Basis(StrEnum):
    GIVEN = "given"
    REFERENCE = "reference"
    GEOREFERENCE = "georeference"
    ALTITUDE = "approximate"


@dataclass(frozen=True, slots=True)
class Scale:
    """An image's size in metres, and its place if it has one."""

    basis: Basis
    resolution_m: float | None = None  # or else `source` gives it, place by place
    source: Source | None = None

    def axes_m(self, points_xy: np.ndarray) -> np.ndarray:
        """Return (N, 2, 2) matrices that turn a step in pixels near each of N points into one in metres."""
        if self.resolution_m:
            return np.broadcast_to(np.eye(2) * self.resolution_m, (len(points_xy), 2, 2))
        from maskloop_core.geo.earth import pixel_axes_m  # GDAL takes a while to load

        assert self.source
        return pixel_axes_m(self.source, points_xy)

    def pixel_m2(self, window: Window) -> float:
        """Return the area of a window's middle pixel."""
        return abs(float(np.linalg.det(self.axes_m(np.array([window.centre_xy]))[0])))


@dataclass(frozen=True, slots=True)
class Area:
    amount: float
    in_m2: bool  # or else in pixels

    @classmethod
    def parse(cls, text: str) -> Area:
        if not (parts := _AREA.fullmatch(text)):
            raise MaskloopError(f"{text!r} is no area; give pixels, as in 50, or as in 0.5m2, 2cm2 or 9mm2.")
        amount = float(parts[1].replace(",", "."))
        return cls(amount * _METRES_IN[parts[2].lower()] ** 2, True) if parts[2] else cls(amount, False)

    def in_pixels(self, scale: Scale | None, window: Window) -> float | None:
        if not self.in_m2:
            return self.amount
        return self.amount / scale.pixel_m2(window) if scale else None


@dataclass(frozen=True, slots=True)
class Reference:
    """A class of object of known length, such as a coin, that lies beside the plants."""

    label: str
    length_m: float

    @classmethod
    def parse(cls, text: str) -> Reference:
        parts = _REFERENCE.fullmatch(text)
        if not parts or not (length := float(parts[2].replace(",", "."))):
            raise MaskloopError(
                f"{text!r} is no reference; give a class and its length in mm, cm, m or in, as in coin=23mm."
            )
        return cls(class_name(parts[1]), length * _METRES_IN[parts[3].lower()])

    def resolution_m(self, mosaic: Mosaic, notes: Notes) -> float | None:
        """Go by the surest whole one, since a false detection would spoil an average."""
        whole = [
            instance
            for instance in mosaic.instances
            if instance.label == self.label and not touches_edge(instance.mask, mosaic.extent)
        ]
        if not whole:
            notes.add(f"No real sizes, since no whole {self.label} is labelled", mosaic.name)
            return None
        whole.sort(key=lambda instance: (instance.provenance is Provenance.MODEL, -(instance.score or 1)))
        lengths = np.array([rotated_rectangle(instance.mask)[2] for instance in whole])
        if not (alike := np.abs(lengths / lengths[0] - 1) <= _AGREEMENT).all():
            notes.add(f"Scaled by the surest {self.label}, though others differ in size", mosaic.name)
        return self.length_m / float(lengths[alike].mean())


@dataclass(frozen=True, slots=True)
class Units:
    """What the user says about sizes. A reference scales photographs, and leaves maps alone."""

    resolution_m: float | None = None
    reference: Reference | None = None

    def __post_init__(self) -> None:
        if self.resolution_m and self.reference:
            raise MaskloopError("--ground-resolution and --reference both give the scale; drop one.")

    def check(self, classes: tuple[str, ...]) -> None:
        if self.reference and self.reference.label not in classes:
            raise MaskloopError(
                f"There is no class {self.reference.label!r} to use as the reference; "
                f"label the object first, or give one of {', '.join(classes)}."
            )

    def scale(self, mosaic: Mosaic, notes: Notes) -> Scale | None:
        source = mosaic.source if mosaic.source and mosaic.source.crs_wkt else None
        if self.resolution_m:
            return Scale(Basis.GIVEN, self.resolution_m, source)
        if source:
            return Scale(Basis.GEOREFERENCE, source=source)
        if self.reference:
            resolution_m = self.reference.resolution_m(mosaic, notes)
            return Scale(Basis.REFERENCE, resolution_m) if resolution_m else None
        if mosaic.photograph and (source := locate_frame(mosaic.photograph, notes)):
            notes.add("Sizes and positions are approximate, from the drone's height and lens", mosaic.name)
            return Scale(Basis.ALTITUDE, source=source)
        return None
