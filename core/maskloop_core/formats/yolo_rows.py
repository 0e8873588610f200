"""The rows of YOLO's label files. Polygons, turned boxes and keypoints all look like a list of points."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import numpy as np

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats.label_files import read_lines
from maskloop_core.geometry.polygons import Ring, box_to_ring, is_rectangle, ring_to_mask

_FEWEST_RECTANGLES = 20  # nobody outlines this many objects without once leaving the axes
_SURVEYED_ROWS = 500
_SLACK = 0.002  # of a length, for coordinates that were rounded


class Rows(Enum):
    POLYGONS = auto()  # even those of four corners
    MIXED = auto()  # a rectangle is a box if it is turned
    BOXES = auto()  # every row of four corners is one


def survey_rows(files: Iterable[Path], description: Path) -> Rows:
    """Judge by the first rows of several points what all of them are, and refuse keypoints."""
    rows: list[Ring] = []
    for file in files:
        with suppress(MaskloopError, ValueError):  # reading the file will report it
            rows += [points for line in read_lines(file) if len(points := _points(_numbers(line)[1:])) > 2]
        if len(rows) >= _SURVEYED_ROWS:
            break
    if rows and all(map(_follow_a_box, rows)) and 2 * sum(map(_has_size_apart, rows)) > len(rows) > 2:
        raise MaskloopError(
            f"The rows of {description.parent} hold a box and then points, as for keypoints; "
            "give a segmentation or detection dataset."
        )
    # A turned rectangle is skewed in fractions of a frame that is not square, but stays a parallelogram.
    if rows and all(
        len(row) == 4 and np.abs(row[0] + row[2] - row[1] - row[3]).max() < _SLACK for row in rows
    ):
        return Rows.BOXES if len(rows) >= _FEWEST_RECTANGLES or any(map(_is_turned, rows)) else Rows.MIXED
    return Rows.MIXED


def read_instances(
    file: Path, classes: dict[int, str], size_hw: tuple[int, int], rows: Rows
) -> Iterator[Instance]:
    for number, line in enumerate(read_lines(file), start=1):
        try:
            if line:
                yield _instance(_numbers(line), classes, size_hw, rows)
        except ValueError as error:
            raise MaskloopError(f"line {number}: {error}") from error


def _instance(row: np.ndarray, classes: dict[int, str], size_hw: tuple[int, int], rows: Rows) -> Instance:
    label, numbers = classes.get(row[0]), row[1:]
    if label is None:
        raise ValueError(f"class {row[0]:g} has no name")
    if len(numbers) < 4 or not (np.abs(numbers - 0.5) <= 1).all():
        raise ValueError("expected a box or a polygon in fractions of the image's size")
    score = float(numbers[-1]) if len(numbers) % 2 else None  # predictions end in a confidence
    ring = _points(numbers) * size_hw[::-1]
    if len(ring) == 2:
        box_only, ring = True, box_to_ring(*ring[0] - ring[1] / 2, *ring[0] + ring[1] / 2)
    else:
        may_be_box = rows is Rows.BOXES or (rows is Rows.MIXED and len(ring) == 4 and _is_turned(ring))
        box_only = may_be_box and is_rectangle(ring, 10 * _SLACK if rows is Rows.BOXES else _SLACK)
    provenance = Provenance.DRAWN if score is None else Provenance.MODEL
    return Instance(label, ring_to_mask(ring, size_hw), provenance, score, box_only)


def _numbers(line: str) -> np.ndarray:
    return np.array(line.split(), float)


def _points(numbers: np.ndarray) -> Ring:
    return numbers[: len(numbers) // 2 * 2].reshape(-1, 2)


def _is_turned(ring: Ring) -> bool:
    edge = np.abs(ring[1] - ring[0])
    return bool(edge.min() > _SLACK * edge.max())


def _follow_a_box(points: Ring) -> bool:
    """The first two pairs are a centre and a size, and the rest lie in that box or are unset."""
    centre, size, rest = points[0], points[1], points[2:]
    return bool(((np.abs(rest - centre) <= 0.6 * size).all(axis=1) | (rest == 0).all(axis=1)).all())


def _has_size_apart(points: Ring) -> bool:
    """Taken as a corner, the second pair would be a spike far from all the others."""
    others = np.delete(points, 1, axis=0)
    return bool(np.linalg.norm(points[1] - others.mean(axis=0)) > 1.5 * np.ptp(others, axis=0).max())
