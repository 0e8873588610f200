"""Labelling everything: the one path of `predict`, `autolabel` and the project page's button."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from maskloop.inference.options import LabellingOptions
from maskloop.inference.sources import in_order
from maskloop.inference.videos import label_video
from maskloop.loop.model import Model
from maskloop.loop.prediction_cache import LabelledImage, PredictionCache
from maskloop_core.dataset import Dataset, Provenance, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.geo.bands import Bands
from maskloop_core.geo.mosaic import Mosaic, mosaics
from maskloop_core.geo.placement import read_placement
from maskloop_core.geometry.mask import Window
from maskloop_core.images import content_digest, read_size_hw
from maskloop_core.images.video import is_video
from maskloop_core.metrics.matching import score_of
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent, with_duration
from maskloop_core.reports.results import Results
from maskloop_core.tiling.seams import overrule

_RGB = (1, 2, 3)
_NOTHING_LABELLED = Dataset((), ())


@dataclass(frozen=True)
class Labelling:
    """What came of it. The tables, maps and pictures are written; the labels are the caller's to store."""

    results: Results
    images: list[LabelledImage]  # as they were given: a raster's tiles hold pieces of its objects
    unfinished: list[LabelledImage]  # those of them that people had not labelled completely


def label_everything(
    model: Model,
    sources: Mapping[str, Path],
    out: Path,
    cache: Path,
    options: LabellingOptions,
    labelled: Dataset = _NOTHING_LABELLED,
    *,
    notes: Notes,
    progress: Progress = silent,
) -> Labelling:
    """Label images and videos under their names. Where `labelled` has the same pixels, its labels stand.

    Each image's prediction is kept in `cache`, so a run that is repeated resumes.
    """
    results = Results(tuple(dict.fromkeys([*labelled.classes, *model.classes])), out, options.outputs, notes)
    people = _PeoplesLabels(labelled.samples)
    readable = _readable(model, sources, options.bands, notes)
    tasks = [(mosaic, people.on(mosaic)) for mosaic in mosaics(readable)]
    # In this order, an object's id is also that of its COCO annotation for as many images as can be.
    tasks.sort(key=lambda task: (task[0].is_cut, _is_finished(*task)))
    labelling, done, total = Labelling(results, [], []), 0, sum(len(mosaic.tiles) for mosaic, _ in tasks)

    def find(task: tuple[Mosaic, dict[Window, Sample]]) -> LabelledImage | UnreadableImageError | None:
        try:
            return None if _is_finished(*task) else _predict(model, task[0], cache, options, progress)
        except UnreadableImageError as error:
            return error

    for path, name in ((path, name) for name, path in sources.items() if is_video(path)):
        frames = label_video(model, path, name, results, options, notes, progress)
        labelling.images.extend(frames)
        labelling.unfinished.extend(frames)
        if not frames:
            notes.left_out("unreadable video", name)
    phase, started_s = "Labelling images", time.monotonic()
    progress(phase, 0, total)
    answers = zip(tasks, in_order(find, tasks, model.threads), strict=True)
    for number, ((mosaic, labels), found) in enumerate(answers, 1):
        if isinstance(found, UnreadableImageError):
            notes.left_out("unreadable image", found)
        else:
            _add(labelling, model, mosaic, labels, found, options, notes)
        done += len(mosaic.tiles)
        if number.bit_count() == 1:  # after ever more images, since each new phase is a line in a log
            phase = with_duration("Labelling images", (time.monotonic() - started_s) * (total - done) / done)
        progress(phase, done, total)
    if not labelling.images:
        raise MaskloopError(" ".join(["Nothing could be read.", *notes.sentences()]))
    progress("Measuring and drawing", 0, 0)
    results.finish()
    return labelling


def unfinished_images(sources: Mapping[str, Path], labelled: Dataset) -> list[Path]:
    """Return the files that `labelled` does not label completely. Its own may be copies of them."""
    finished = {_digest(sample.path) for sample in labelled.samples if sample.can_judge} - {None}
    return [path for path in sources.values() if is_video(path) or _digest(path) not in finished]


def _digest(path: Path) -> str | None:
    with suppress(UnreadableImageError):  # whoever reads the pixels names it
        return content_digest(path)
    return None


class _PeoplesLabels:
    """Finds labels by their image's content, so they hold for a copy, and for the raster of a tile."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._by_path: dict[Path, Sample] = {}
        self._by_digest: dict[str, dict[Window, Sample]] = defaultdict(dict)
        for sample in samples:
            reviewed = tuple(each for each in sample.instances if each.provenance is not Provenance.MODEL)
            sample = replace(sample, instances=reviewed, partial=not sample.can_judge)
            with suppress(UnreadableImageError):
                self._by_digest[content_digest(sample.path)] = {Window.whole(sample.size_hw): sample}
                self._by_path[sample.path] = sample
                if placement := read_placement(sample.path):
                    self._by_digest[placement.source.key][placement.window] = sample

    def on(self, mosaic: Mosaic) -> dict[Window, Sample]:
        found: dict[Window, Sample] = {}
        for place, tile in mosaic.tiles.items() if self._by_digest else ():
            for digest in (content_digest(tile.path, tile.bands), content_digest(tile.path)):
                within = self._by_digest.get(digest, {})
                found |= {window.shifted(*place[:2]): sample for window, sample in within.items()}
            if tile.path in self._by_path:  # of two copies that are both labelled, each keeps its own
                found[place] = self._by_path[tile.path]
        return found


def _readable(model: Model, sources: Mapping[str, Path], bands: Bands, notes: Notes) -> Iterator[Sample]:
    for name, path in sources.items():
        if not is_video(path):
            try:
                yield Sample(name, path, read_size_hw(path), bands=model.tiling.bands_for(path, bands))
            except UnreadableImageError as error:
                notes.left_out("unreadable image", error)


def _is_finished(mosaic: Mosaic, labels: Mapping[Window, Sample]) -> bool:
    return all(window in labels and not labels[window].partial for window in mosaic.tiles)


def _predict(
    model: Model, mosaic: Mosaic, cache: Path, options: LabellingOptions, progress: Progress
) -> LabelledImage:
    """A raster's tiles are put together first, so that the model sees every object whole in some view."""
    (window, tile), *others = mosaic.tiles.items()
    path, bands, origin_xy = tile.path, tile.bands, window[:2]
    if others:
        digests = " ".join(sorted(content_digest(each.path) for each in mosaic.tiles.values()))
        path = cache / "mosaics" / f"{hashlib.sha256(digests.encode()).hexdigest()[:32]}.tif"
        bands, origin_xy = _RGB, (0, 0)
        if not path.exists():
            progress(f"Putting {mosaic.name} together", 0, 0)
            mosaic.write_raster(path)

    def report(phase: str, done: int, total: int) -> None:
        if total > 1:
            progress(f"Labelling {mosaic.name} in {phase}", done, total)

    found = PredictionCache(cache).label_one(
        model, mosaic.name, path, bands, min_score=options.min_score, progress=report
    )
    placed = tuple(replace(each, mask=each.mask.shifted(*origin_xy)) for each in found.sample.instances)
    return found._replace(sample=replace(found.sample, instances=placed))


def _add(
    labelling: Labelling,
    model: Model,
    mosaic: Mosaic,
    labels: Mapping[Window, Sample],
    found: LabelledImage | None,
    options: LabellingOptions,
    notes: Notes,
) -> None:
    for remark in found.scale.remarks() if found and found.scale else ():
        notes.add(remark, mosaic.name)
    merged = overrule(found.sample.instances if found else (), labels)
    mosaic = options.without_small(replace(mosaic, instances=tuple(merged)), notes)
    for window, tile in mosaic.cut(labelling.results.next_id).items():
        is_finished = window in labels and not labels[window].partial
        uncertainty = found.uncertainty if found else 0.0
        if mosaic.is_cut:
            unreviewed = (each for each in tile.instances if each.provenance is Provenance.MODEL)
            uncertainty = model.uncertainty(map(score_of, unreviewed))
        # Where the model found nothing, nobody has checked that there is nothing.
        tile = replace(tile, partial=not (tile.instances or is_finished))
        labelling.images.append(LabelledImage(tile, uncertainty))
        if not is_finished:
            labelling.unfinished.append(labelling.images[-1])
    labelling.results.add(mosaic)
