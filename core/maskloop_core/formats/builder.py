"""What every reader shares: where the images are, what to do about a bad label, and the result so far."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.formats.drawing import Drawing
from maskloop_core.formats.label_files import MALFORMED, describe
from maskloop_core.formats.locating import ImageFinder, ImageNotFoundError
from maskloop_core.images import find_images
from maskloop_core.names import UniqueNames, class_name, split_named_by, split_of_folder
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress

T = TypeVar("T")

MISSING_IMAGE = "image not found"
NO_SHAPES = "no shapes, so perhaps not labelled yet"  # for tools that list every image, opened or not


@dataclass
class DatasetBuilder:
    path: Path  # as the user gave it; `read_dataset` and `ReadingOptions` explain the rest
    images: Path | None
    class_field: str | None
    masks: str | None
    with_predictions: bool
    notes: Notes
    progress: Progress
    _samples: list[Sample] = field(default_factory=list)
    _marked: dict[Path, set[str]] = field(default_factory=dict)  # the classes of an image's points and lines

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def finder(self, label_folder: Path) -> ImageFinder:
        """Search a folder that the user named, but only the usual places around a lone file."""
        if self.images:
            return (
                ImageFinder([self.images], [self.images])
                if self.images.is_dir()
                else ImageFinder([self.images.parent], [])
            )
        label_folder = label_folder.resolve()
        is_apart = label_folder.name.lower() in ("ann", "annotations")
        homes = [label_folder, *([label_folder.parent] if is_apart else [])]
        usual = [home / name for home in homes for name in ("images", "img", "JPEGImages", "data")]
        by_split = [child for home in homes for child in sorted(home.iterdir()) if split_named_by(child.name)]
        return ImageFinder(
            [*homes, *usual], [*usual, *by_split, *([self.path] if self.path.is_dir() else [])]
        )

    def split_by_folder(self, file: Path) -> Split | None:
        """Read a split from the folders below the one that the user gave."""
        folders = file.relative_to(self.path).parts[:-1] if file.is_relative_to(self.path) else ()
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
        except ImageNotFoundError as error:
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

    def add_drawing(self, drawing: Drawing, split: Split | None) -> None:
        sample = drawing.sample(split)
        for label, kind in drawing.marks:
            self.notes.left_out("shape that outlines no object", f"{label} ({kind}) in {sample.name}")
            self._marked.setdefault(sample.path, set()).add(label)
        if drawing.marks and not sample.instances:
            self.notes.left_out("image with only points or lines", sample.name)
        else:
            self.add(sample)

    def note_images_without(self, files: Sequence[Path]) -> None:
        """Name the images that lack a label file, in a format that has one for each."""
        named = {sample.path.stem for sample in self._samples}
        named.update(stem for file in files for stem in (file.stem, Path(file.stem).stem))
        for image in find_images(self.path) if self.path.is_dir() else ():
            if image.stem not in named:
                self.notes.left_out("not labelled", image.name)

    def dataset(self, classes: Iterable[str] = ()) -> Dataset:
        """Finish. Classes that the source does not list follow those it does, in alphabetical order."""
        kept, names = list(self._uncontested()), UniqueNames()
        used = {instance.label for sample in kept for instance in sample.instances}
        samples = []
        for sample in kept:
            # A class that is outlined elsewhere has an object here that only a point or a line marks.
            if used & self._marked.get(sample.path, set()):
                sample = replace(sample, partial=True, labelled_area=None)
            samples.append(replace(sample, name=names.claim(sample.name)))
        return Dataset(tuple(dict.fromkeys([*map(class_name, classes), *sorted(used)])), tuple(samples))

    def _uncontested(self) -> Iterator[Sample]:
        """Two entries that lead to one file may mean namesakes, of which it is unknown which is here."""
        claims = Counter(sample.path for sample in self._samples)
        for sample in self._samples:
            if claims[sample.path] > 1:
                self.notes.left_out("one of several sets of labels for one image file", sample.name)
            else:
                yield sample
