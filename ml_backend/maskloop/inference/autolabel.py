"""Which images of a folder are still to be labelled, and which of the model's labels most need a look."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from maskloop.loop.prediction_cache import LabelledImage
from maskloop_core.dataset import Dataset
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.images import content_digest, find_images
from maskloop_core.notes import Notes
from maskloop_core.reports.tables import write_table


def unlabelled_images(folder: Path, labelled: Dataset, notes: Notes) -> dict[str, Path]:
    """Name the images that `labelled` does not label. Its own may be copies, so their content decides."""
    known = set()
    for sample in labelled.samples:
        if sample.instances or not sample.partial:
            with suppress(UnreadableImageError):
                known.add(content_digest(sample.path))
    paths, images = find_images(folder), {}
    for path in paths:
        try:
            if content_digest(path) not in known:
                images[path.relative_to(folder).as_posix()] = path
        except UnreadableImageError as error:
            notes.left_out("unreadable image", error)
    if not images:
        cause = "Every readable image in {} is labelled already" if paths else "{} holds no images"
        raise MaskloopError(f"{cause.format(folder)}; give the folder of the images to label.")
    return images


def most_uncertain_first(images: Iterable[LabelledImage]) -> list[LabelledImage]:
    """An image in which nothing was found counts as one uncertain object."""
    return sorted(images, key=lambda image: -image.uncertainty - (not image.sample.instances))


def write_review_list(images: Sequence[LabelledImage], target: Path) -> None:
    rows = ((sample.name, round(uncertainty, 1), len(sample.instances)) for sample, uncertainty in images)
    write_table(target, ("image", "doubtful_objects", "objects"), rows)
