"""Cutting the labelled areas out of partly labelled images, for trainers that know only complete ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from maskloop_core.dataset import Dataset, Sample
from maskloop_core.formats.label_files import scratch_folder
from maskloop_core.geo.placement import read_placement
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images import read_rgb
from maskloop_core.labelled_area import blanked, objects_inside
from maskloop_core.notes import Notes
from maskloop_core.tiling import cut_instances

_LARGEST_PART_PX = 4096


def with_areas_cut_out(dataset: Dataset, notes: Notes) -> Dataset:
    """Replace each image that has a labelled area by complete ones. Those that it does not fill keep it."""
    samples = []
    for sample in dataset.samples:
        if sample.partial and sample.labelled_area:
            parts = list(_parts(sample, sample.labelled_area))
            notes.add("Only the labelled area was taken, with black around it", sample.name)
            if (outside := len(sample.instances) - sum(len(part.instances) for part in parts)) > 0:
                notes.left_out("objects outside the labelled area", f"{outside} in {sample.name}")
            samples += parts
        else:
            samples.append(sample)
    return replace(dataset, samples=tuple(samples))


def _parts(sample: Sample, area: Mask) -> Iterator[Sample]:
    placement, name = read_placement(sample.path, sample.bands), PurePosixPath(sample.name)
    instances, folder = objects_inside(sample.instances, area), scratch_folder()
    is_lossy = placement or name.suffix.lower() in (".jpg", ".jpeg", ".heic")  # only a JPEG keeps its place
    windows = list(_windows(area.crop(), area.box_xyxy))
    for window, known in windows:
        place = f"_y{window.y0:06}_x{window.x0:06}" if len(windows) > 1 else ""
        path = folder / f"{name.stem}{place}{'.jpg' if is_lossy else '.png'}"
        moved = placement and placement.model_copy(update={"window": window.shifted(*placement.window[:2])})
        image = Image.fromarray(blanked(read_rgb(sample.path, window, bands=sample.bands), known))
        image.save(path, quality=95, subsampling=0, comment=moved.to_comment() if moved else None)
        yield replace(
            sample,
            name=str(name.with_name(path.name)) if place or placement else sample.name,
            path=path,
            size_hw=window.size_hw,
            instances=cut_instances(instances, window),
            partial=False,
            labelled_area=None if known.all() else Mask.from_array(known),
            bands=(),
        )


def _windows(known: np.ndarray, box: Window) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield boxes round the area, parting it at wide gaps and wherever it is too large."""
    rows, columns = np.flatnonzero(known.any(axis=1)), np.flatnonzero(known.any(axis=0))
    if not rows.size:
        return
    tight = Window(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
    known, box = known[tight.slices], tight.shifted(*box[:2])
    for axis, lines in enumerate((rows - rows[0], columns - columns[0])):
        gaps = np.diff(lines, prepend=0)
        is_parted = gaps.max() > max(len(lines), _LARGEST_PART_PX / 8)
        if is_parted or lines[-1] >= _LARGEST_PART_PX:
            cut = int(lines[gaps.argmax()] if is_parted else lines[-1] // 2)
            first, second = np.split(known, [cut], axis)
            yield from _windows(first, box)
            yield from _windows(second, box.shifted(cut * axis, cut * (1 - axis)))
            return
    yield box, known
