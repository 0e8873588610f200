"""The one set of files that every way of labelling or measuring ends in: tables, maps and pictures."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from maskloop_core.dataset import Dataset
from maskloop_core.errors import UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.geo.mosaic import Mosaic, mosaics
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes
from maskloop_core.reports.measurements import SUMMARY_COLUMNS, Measured, columns_of, measure_mosaic
from maskloop_core.reports.overlays import draw_mosaic, draw_sheets, needs_sheets
from maskloop_core.reports.tables import write_table
from maskloop_core.reports.units import Scale, Units

if TYPE_CHECKING:
    from maskloop_core.geo.plots import Plots

OVERLAYS = "overlays"
_PAINTERS = 2  # each holds a decoded frame


@dataclass(frozen=True, slots=True)
class Outputs:
    """What the user chose about the files."""

    units: Units = field(default_factory=Units)
    plots: Plots | None = None
    overlays: bool = True


def write_results(dataset: Dataset, folder: Path, outputs: Outputs, notes: Notes) -> Results:
    results = Results(dataset.classes, folder, outputs, notes)
    for mosaic in mosaics(dataset.samples):
        results.add(mosaic)
    results.finish()
    return results


class Results:
    """Takes images one by one, measuring and drawing them meanwhile. Ids count up from 1 through them all."""

    def __init__(self, classes: tuple[str, ...], folder: Path, outputs: Outputs, notes: Notes) -> None:
        outputs.units.check(classes)
        self.classes, self.folder = classes, folder
        self.measured: list[Measured] = []
        self.pictures: dict[str, Path] = {}  # by the image's name
        self.files: list[Path] = []
        self.next_id = 1
        self._outputs, self._notes = outputs, notes
        self._stems = UniqueNames()
        self._painters = ThreadPoolExecutor(_PAINTERS)
        self._pending: deque[Future[Measured]] = deque()

    def add(self, mosaic: Mosaic, *, draw: bool = True) -> None:
        if draw and self._outputs.overlays and mosaic.has_pixels:
            self.pictures[mosaic.name] = self.picture_path(mosaic.name, ".jpg")
        if any(instance.box_only for instance in mosaic.instances):
            self._notes.add(
                "Without an outline, a box is measured as a box and a point is only counted", mosaic.name
            )
        scale = self._outputs.units.scale(mosaic, self._notes)
        self._pending.append(self._painters.submit(self._measure_and_draw, mosaic, scale, self.next_id))
        self.next_id += len(mosaic.instances)
        if len(self._pending) > _PAINTERS:
            self.measured.append(self._pending.popleft().result())

    def picture_path(self, name: str, suffix: str) -> Path:
        """Reserve a file among the overlays."""
        self.files.append(self.folder / OVERLAYS / (Path(self._stems.claim(name)).stem + suffix))
        return self.files[-1]

    def finish(self) -> None:
        with self._painters:
            self.measured += [future.result() for future in self._pending]
        rows = [row for image in self.measured for row in image.rows]
        self._write_table("measurements.csv", list(columns_of(rows)), rows)
        summary = [row for image in self.measured for row in image.summary(self.classes)]
        self._write_table("summary.csv", SUMMARY_COLUMNS, summary)
        if self._outputs.plots or any(image.scale and image.scale.source for image in self.measured):
            from maskloop_core.geo.maps import write_layers  # GDAL takes longer to load than most predictions

            self.files += write_layers(self.measured, self.classes, self.folder, self._outputs.plots)

    def counts(self) -> dict[str, int]:
        found = Counter(row["class"] for image in self.measured for row in image.rows)
        return {label: found[label] for label in self.classes}

    def _write_table(self, name: str, columns: Sequence[str], rows: list[dict]) -> None:
        write_table(self.folder / name, columns, ([row.get(column) for column in columns] for row in rows))
        self.files.append(self.folder / name)

    def _measure_and_draw(self, mosaic: Mosaic, scale: Scale | None, first_id: int) -> Measured:
        try:
            self._draw(mosaic := mosaic.decoded(), first_id)
            return measure_mosaic(mosaic, scale, first_id)
        except UnreadableImageError as error:
            self._notes.add("Measured without colours or a picture", error)
            self.pictures.pop(mosaic.name, None)
            return measure_mosaic(mosaic, scale, first_id, colours=False)

    def _draw(self, mosaic: Mosaic, first_id: int) -> None:
        if target := self.pictures.get(mosaic.name):
            plots, source = self._outputs.plots, mosaic.source
            borders = plots.rings(source) if plots and source and source.crs_wkt else ()
            _save(draw_mosaic(mosaic, self.classes, first_id, borders), target)
            for window, sheet in draw_sheets(mosaic, self.classes, first_id) if needs_sheets(mosaic) else ():
                path = target.with_name(f"{target.stem} in detail") / f"y{window.y0:06}_x{window.x0:06}.jpg"
                self.files.append(path)
                _save(sheet, path)


def _save(picture: Image.Image, target: Path) -> None:
    with staged(target) as aside:
        picture.save(aside, quality=88, subsampling=0)  # subsampling would grey the thin lines
