"""Which images train and which validate, and what is refused before any work is done."""

from dataclasses import replace

from maskloop_core.dataset import Dataset, Sample, Split
from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.label_map import MAX_CLASSES
from maskloop_core.images import read_rgb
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
    reviewed = sum(sample.reviewed and sample.split is not Split.TEST for sample in complete)
    ratios = _RATIOS if reviewed >= FEWEST_TO_HOLD_OUT else (1, 0, 0)
    samples = assign_splits(
        replace(dataset, samples=complete), ratios, seed, notes=notes, progress=progress
    ).samples
    training = tuple(sample for sample in samples if sample.split is Split.TRAIN)
    taught = {instance.label for sample in training for instance in sample.instances}
    if not taught:
        raise MaskloopError(
            "No training image has a labelled object. Images of a val or test split, and partly labelled "
            "ones, do not train; give a dataset with finished training images."
        )
    for label in dataset.classes:
        if label not in taught:
            notes.add("The model will not learn a class that no training image shows", label)
    validation = tuple(sample for sample in samples if sample.split is Split.VAL)
    return replace(dataset, samples=training), validation if any(s.instances for s in validation) else ()


def fully_outlined(dataset: Dataset, notes: Notes) -> tuple[Sample, ...]:
    """Leave out partly labelled images, whose missing objects would count as background."""
    for sample in dataset.samples:
        if sample.partial:
            notes.left_out("partly labelled image", sample.name)
        elif any(instance.box_only for instance in sample.instances):
            raise MaskloopError(
                f"{sample.name} has boxes without outlines, from which a segmenter would learn rectangles; "
                "give every object a polygon or mask."
            )
    return tuple(sample for sample in dataset.samples if not sample.partial)
