"""Which images train and which validate, and what is refused before any work is done."""

from dataclasses import replace

from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.label_map import MAX_CLASSES
from maskloop_core.images import read_rgb
from maskloop_core.labelled_area import objects_inside
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_core.splits import assign_splits

FEWEST_TO_HOLD_OUT = 20  # with fewer reviewed images, each is worth more in training than in validation
_RATIOS = (9, 1, 0)


def training_and_validation(
    dataset: Dataset, seed: int, notes: Notes, progress: Progress
) -> tuple[Dataset, tuple[Sample, ...]]:
    """Test images are in neither. Validation holds only complete labels that a person made or approved."""
    if len(dataset.classes) > MAX_CLASSES:
        raise MaskloopError(f"The data has {len(dataset.classes)} classes; the limit is {MAX_CLASSES}.")
    complete = fully_outlined(dataset, notes)
    for done, sample in enumerate(complete):
        progress("Checking images", done, len(complete))
        read_rgb(sample.path, bands=sample.bands, at_least_px=1)  # raises if the file is damaged
    samples = with_splits(replace(dataset, samples=complete), seed, notes, progress).samples
    training = tuple(sample for sample in samples if sample.split is Split.TRAIN)
    taught = {instance.label for sample in training for instance in sample.instances}
    if not taught:
        raise MaskloopError(
            "No training image has a labelled object. Images of a val or test split, and partly labelled "
            "ones without a labelled area, do not train; give a dataset with finished training images."
        )
    for label in dataset.classes:
        if label not in taught:
            notes.add("The model will not learn a class that no training image shows", label)
    validation = tuple(sample for sample in samples if sample.split is Split.VAL)
    return replace(dataset, samples=training), validation if any(s.instances for s in validation) else ()


def with_splits(dataset: Dataset, seed: int, notes: Notes, progress: Progress) -> Dataset:
    """Give each image its split. Those that have one keep it."""
    reviewed = sum(sample.can_judge and sample.split is not Split.TEST for sample in dataset.samples)
    ratios = _RATIOS if reviewed >= FEWEST_TO_HOLD_OUT else (1, 0, 0)
    return assign_splits(dataset, ratios, seed, notes=notes, progress=progress)


def fully_outlined(dataset: Dataset, notes: Notes) -> tuple[Sample, ...]:
    """Leave out what would teach a false background or a rectangle. Of a labelled area, keep its objects."""
    samples, boxed = [], []
    for sample in dataset.samples:
        if sample.partial and sample.labelled_area:
            notes.add("Only the labelled area counts", sample.name)
            sample = replace(sample, instances=objects_inside(sample.instances, sample.labelled_area))
        if any(instance.box_only for instance in sample.instances):
            notes.left_out("boxes without outlines", sample.name)
            boxed.append(sample.name)
        elif sample.partial and not sample.labelled_area:
            notes.left_out("partly labelled image", sample.name)
        else:
            samples.append(sample)
    if boxed and not any(sample.instances for sample in samples):
        raise MaskloopError(
            f"{boxed[0]} has boxes without outlines, from which a segmenter would learn rectangles; "
            "outline them with `maskloop convert --boxes-to-masks`."
        )
    return tuple(samples)
