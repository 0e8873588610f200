"""What every reader shares: where the images are, what to do about a bad label, and the result so far."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from PIL import ExifTags, Image

from maskloop_core.dataset import Dataset, Instance, Sample, Split
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats.locating import ImageFinder, MissingImageError
from maskloop_core.geometry.mask import Mask
from maskloop_core.geometry.rescaling import rescaled
from maskloop_core.images import MAX_IMAGE_PIXELS
from maskloop_core.names import UniqueNames, class_name, split_named_by, split_of_folder
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

T = TypeVar("T")

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
MISSING_IMAGE = "image not found"
# For each EXIF quarter turn: whether the transposed pixels are then mirrored in x, and in y.
_MIRRORS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


@dataclass
class Source:
    path: Path  # as the user gave it
    images: Path | None  # where the user says that the images are
    with_predictions: bool
    notes: Notes
    progress: Progress
    _samples: list[Sample] = field(default_factory=list)

    def finder(self, label_folder: Path) -> ImageFinder:
        """Search a folder that the user named, but only the usual places around a lone file."""
        if self.images:
            return ImageFinder([self.images], [self.images])
        label_folder = label_folder.resolve()
        homes = [label_folder, *([label_folder.parent] if label_folder.name.lower() == "annotations" else [])]
        usual = [home / name for home in homes for name in ("images", "JPEGImages", "data")]
        by_split = [child for home in homes for child in sorted(home.iterdir()) if split_named_by(child.name)]
        return ImageFinder(
            [*homes, *usual], [*usual, *by_split, *([self.path] if self.path.is_dir() else [])]
        )

    def split_by_folder(self, file: Path) -> Split | None:
        """Read a split from the folders below the one that the user gave."""
        folders = file.relative_to(self.path).parts[:-1]
        return next(filter(None, map(split_of_folder, folders)), None)

    def each(self, items: Sequence[T]) -> Iterator[T]:
        for done, item in enumerate(items):
            self.progress("Reading labels", done, len(items))
            yield item

    @contextmanager
    def one_image(self, name: object) -> Iterator[None]:
        """Leave out the whole image if any of its labels is bad: the rest would teach a false background."""
        try:
            yield
        except MissingImageError as error:
            self.notes.left_out(MISSING_IMAGE, error)
        except UnreadableImageError as error:
            self.notes.left_out("unreadable image", error)
        except (MaskloopError, OSError) as error:
            self.notes.left_out("unusable labels", f"{name}: {error}")
        except MALFORMED as error:
            self.notes.left_out("unusable labels", f"{name}: {describe(error)}")

    def add(self, sample: Sample) -> None:
        for instance in sample.instances:
            if not instance.mask:
                self.notes.left_out("object that covers no pixel", f"{instance.label} in {sample.name}")
        names = {label: class_name(label) for label in {instance.label for instance in sample.instances}}
        kept = (
            i if i.label == names[i.label] else replace(i, label=names[i.label]) for i in sample.instances
        )
        self._samples.append(replace(sample, instances=tuple(instance for instance in kept if instance.mask)))

    def dataset(self, classes: Iterable[str] = ()) -> Dataset:
        """Finish. Classes that the source does not list follow those it does, in alphabetical order."""
        names = UniqueNames()
        samples = tuple(replace(sample, name=names.claim(sample.name)) for sample in self._uncontested())
        used = sorted({instance.label for sample in samples for instance in sample.instances})
        return Dataset(tuple(dict.fromkeys([*map(class_name, classes), *used])), samples)

    def _uncontested(self) -> Iterator[Sample]:
        """Two entries that lead to one file may mean namesakes, of which it is unknown which is here."""
        claims = Counter(sample.path for sample in self._samples)
        for sample in self._samples:
            if claims[sample.path] > 1:
                self.notes.left_out("one of several sets of labels for one image file", sample.name)
            else:
                yield sample


def describe(error: Exception) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())


def load_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (RecursionError, ValueError) as error:
        raise MaskloopError(f"{path} is not valid JSON ({error}).") from error


def read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise MaskloopError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def fitted(sample: Sample, drawn_hw: tuple[int, int]) -> Sample:
    """Move labels onto the upright image from the frame that they were drawn in.

    That may be a scaled copy, or the stored pixels of a photograph whose orientation the tool ignored.
    """
    if drawn_hw == sample.size_hw:
        return sample
    rescaled_hw, mirrors = sample.size_hw, None
    if (drawn_hw[0] > drawn_hw[1]) != (sample.size_hw[0] > sample.size_hw[1]):
        with Image.open(sample.path) as image:
            if mirrors := _MIRRORS.get(image.getexif().get(ExifTags.Base.Orientation, 1)):
                rescaled_hw = sample.size_hw[::-1]

    def moved(instance: Instance) -> Instance:
        mask = rescaled(instance.mask, drawn_hw, rescaled_hw)
        return replace(instance, mask=_turned(mask, *mirrors, sample.size_hw) if mirrors else mask)

    return replace(sample, instances=tuple(map(moved, sample.instances)))


def _turned(mask: Mask, mirror_x: bool, mirror_y: bool, size_hw: tuple[int, int]) -> Mask:
    y0, x0, y1, x1 = mask.box_xyxy
    crop = mask.crop().T[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
    return Mask.from_array(crop, (size_hw[1] - x1 if mirror_x else x0, size_hw[0] - y1 if mirror_y else y0))


def declared_size_hw(height: Any, width: Any, actual_hw: tuple[int, int]) -> tuple[int, int]:
    """Return the size that a label file states, or the image's own if it states none."""
    size_hw = int(height or actual_hw[0]), int(width or actual_hw[1])
    if size_hw != actual_hw and (min(size_hw) < 1 or size_hw[0] * size_hw[1] > MAX_IMAGE_PIXELS):
        raise MaskloopError(f"it claims a size of {size_hw[1]}x{size_hw[0]} pixels")
    return size_hw
