"""The folder of results: what may be replaced in it, and the files that finish it."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from maskloop.inference.labelling import Labelling
from maskloop.loop.prediction_cache import LabelledImage
from maskloop.records import Record
from maskloop_core.dataset import Dataset, Provenance
from maskloop_core.errors import MaskloopError
from maskloop_core.formats import write_coco_file
from maskloop_core.reports.tables import write_table

COCO_FILE = "instances.json"
_MANIFEST = ".maskloop-results.json"
_LABEL_FILES = (COCO_FILE, "instances.gpkg", "instances.geojson")  # those that people correct


class _Written(Record):
    files: list[str]
    digests: dict[str, str]  # of the label files


def refuse_to_replace_labels(out: Path, *, coco: bool = True) -> None:
    """Earlier results may be overwritten, but not a dataset's own file of that name, nor a corrected map."""
    digests = earlier.digests if (earlier := _Written.load(out / _MANIFEST)) else {}
    for name in _LABEL_FILES:
        if not (path := out / name).exists() or (name == COCO_FILE and not coco):
            continue
        if name == COCO_FILE and digests.get(name) != _digest(path) and not _holds_only_predictions(path):
            raise MaskloopError(f"{path} holds more than a model's predictions; choose another --out.")
        if name != COCO_FILE and name in digests and digests[name] != _digest(path):
            raise MaskloopError(f"{path} has been edited since it was written; choose another --out.")


def store_labels(labelling: Labelling, rest: Path | None = None) -> list[Path]:
    """Write COCO and the review list, clear away what an earlier run left, and return all the files.

    Given `rest`, the COCO file goes there, and leaves out the images that people had finished.
    """
    results, out = labelling.results, labelling.results.folder
    coco, review = (rest, rest.with_suffix(".review.csv")) if rest else (out / COCO_FILE, out / "review.csv")
    samples = tuple(image.sample for image in (labelling.unfinished if rest else labelling.images))
    write_coco_file(Dataset(results.classes, samples), coco)
    rows = [
        (sample.name, round(uncertainty, 1), len(sample.instances))
        for sample, uncertainty, _ in most_uncertain_first(labelling.unfinished)
    ]
    write_table(review, ("image", "doubtful_objects", "objects"), rows)

    names = [path.relative_to(out).as_posix() for path in results.files]
    earlier = _Written.load(out / _MANIFEST) or _Written(files=[], digests={})
    _remove(out, set(earlier.files) - set(names))
    digests = {name: _digest(out / name) for name in _LABEL_FILES if out / name in (coco, *results.files)}
    _Written(files=names, digests=earlier.digests | digests).save(out / _MANIFEST)
    return [coco, review, *results.files]


def most_uncertain_first(images: Iterable[LabelledImage]) -> Sequence[LabelledImage]:
    """An image in which nothing was found counts as one uncertain object."""
    return sorted(images, key=lambda image: -image.uncertainty - (not image.sample.instances))


def _remove(out: Path, names: Iterable[str]) -> None:
    for path in (out / name for name in names):
        if path.resolve().is_relative_to(out.resolve()):
            path.unlink(missing_ok=True)


def _holds_only_predictions(path: Path) -> bool:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        annotations = orjson.loads(path.read_bytes())["annotations"]
        return all(annotation.get("provenance") == Provenance.MODEL for annotation in annotations)
    return False


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
