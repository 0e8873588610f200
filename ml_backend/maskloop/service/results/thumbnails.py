"""Small pictures for the project page: of the results, and of the objects that most deserve a second look."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from maskloop.service.results.findings import PAGE_FOLDER, Thumbnail
from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.geo.mosaic import Mosaic
from maskloop_core.geometry.shape import touches_edge
from maskloop_core.metrics.matching import MIN_IOU, score_of
from maskloop_core.reports.overlays import draw_object
from maskloop_core.reports.results import Results

_PICTURES, _PICTURE_PX = 6, 1400
_DOUBTS = 12
_APART = 0.2  # the most of an object that another may cover, and not be about the same thing


def pictures(results: Results) -> list[Thumbnail]:
    """Show overlays from all through the project."""
    names = list(results.pictures)
    shown: list[Thumbnail] = []
    for name in names[:: math.ceil(len(names) / _PICTURES) or 1]:
        with Image.open(results.pictures[name]) as picture:
            picture.thumbnail((_PICTURE_PX, _PICTURE_PX))
            file = _save(picture, results.folder, f"picture-{len(shown)}")
        whole = results.pictures[name].relative_to(results.folder).as_posix()
        shown.append(Thumbnail(file=file, caption=name, picture=whole))
    return shown


def doubtful_objects(results: Results, task_of: Mapping[str, int]) -> list[Thumbnail]:
    """Show the objects of which the model was least sure. `task_of` goes by the names of images and tiles."""
    found = (
        (row["id"], instance, image.mosaic)
        for image in results.measured
        for row, instance in zip(image.rows, image.mosaic.instances, strict=True)
        if instance.provenance is Provenance.MODEL
    )
    shown = []
    for id, instance, mosaic in heapq.nsmallest(_DOUBTS, found, key=lambda each: score_of(each[1])):
        tile = mosaic.tiles[max(mosaic.tiles, key=lambda window: instance.mask.clipped(window).area)]
        file = _save(draw_object(mosaic, instance, results.classes), results.folder, f"object-{id}")
        caption = f"{instance.label} {id}, score {score_of(instance):.2f}"
        shown.append(Thumbnail(file=file, caption=caption, task=task_of[tile.name]))
    return shown


def doubtful_labels(results: Results, compared: Sequence[tuple[int, Sample, Sample]]) -> list[Thumbnail]:
    """Show where the model, having learned from a task's labels, still disagrees with them.

    `compared` holds a task's id, its labelled image, and the model's prediction for that.
    """
    doubts = (
        (*doubt, task, labelled)
        for task, labelled, predicted in compared
        for doubt in _disagreements(labelled, predicted.instances)
    )
    shown: list[Thumbnail] = []
    for _, caption, instance, task, sample in heapq.nlargest(_DOUBTS, doubts, key=lambda doubt: doubt[0]):
        picture = draw_object(Mosaic.of(sample), instance, results.classes)
        file = _save(picture, results.folder, f"label-{len(shown)}")
        shown.append(Thumbnail(file=file, caption=caption, task=task))
    return shown


def _disagreements(labelled: Sample, found: Sequence[Instance]) -> Iterator[tuple[float, str, Instance]]:
    """Yield each with a weight. A label that the model does not see weighs the least."""
    frame = Mosaic.of(labelled).extent
    for guess in found:
        best = max(labelled.instances, key=lambda label: label.mask.iou(guess.mask), default=None)
        if best and best.label != guess.label and best.mask.iou(guess.mask) > MIN_IOU:
            yield score_of(guess), f"{best.label}, or {guess.label}?", best
        elif not labelled.partial and _is_alone(guess, labelled.instances):
            yield score_of(guess), f"{guess.label}, overlooked?", guess
    for label in labelled.instances:
        if _is_alone(label, found) and not touches_edge(label.mask, frame):
            yield 0.0, f"{label.label}, really?", label


def _is_alone(instance: Instance, others: Sequence[Instance]) -> bool:
    covered = sum(instance.mask.overlap(other.mask) for other in others if other.label == instance.label)
    is_another_class = any(instance.mask.iou(other.mask) > MIN_IOU for other in others)
    return covered <= _APART * instance.mask.area and not is_another_class


def _save(picture: Image.Image, results: Path, stem: str) -> str:
    (results / PAGE_FOLDER).mkdir(exist_ok=True)
    picture.save(results / (name := f"{PAGE_FOLDER}/{stem}.jpg"), quality=85)
    return name
