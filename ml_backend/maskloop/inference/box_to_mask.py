"""Outlining with SAM2 the objects that a dataset gives only as boxes or points."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from maskloop.embeddings import Encoders
from maskloop.inference.interactive import segment
from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.geometry.mask import Mask
from maskloop_core.labelled_area import area_around, with_area
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_models.sam2 import Prompt

_NEIGHBOURS = 3  # the points of other objects that tell SAM2 where one of several touching crowns ends


def outline_boxes(encoders: Encoders, dataset: Dataset, notes: Notes, progress: Progress) -> Dataset:
    samples = []
    for done, sample in enumerate(dataset.samples):
        if any(instance.box_only for instance in sample.instances):
            progress("Outlining boxes and points", done, len(dataset.samples))
            sample = _outlined(encoders, sample, notes)
        samples.append(sample)
    return replace(dataset, samples=tuple(samples))


def outline_examples(encoders: Encoders, labelled: Dataset, notes: Notes, progress: Progress) -> Dataset:
    """Outline what the loop cannot take as it is: points, and boxes that will stand among its own outlines.

    Completely boxed images are many, and teach a detector as much without masks.
    """
    chosen = tuple(s for s in labelled.samples if s.partial or any(each.point_only for each in s.instances))
    outlined = outline_boxes(encoders, replace(labelled, samples=chosen), notes, progress).samples
    by_name = {sample.name: sample for sample in outlined}
    return replace(labelled, samples=tuple(by_name.get(sample.name, sample) for sample in labelled.samples))


def rectangles_as_boxes(dataset: Dataset) -> Dataset:
    """Whoever asks to outline boxes, and has nothing but rectangles, means those."""
    masks = [instance.mask for sample in dataset.samples for instance in sample.instances]
    if any(mask.area < 0.95 * np.prod(mask.box_xyxy.size_hw) for mask in masks):
        return dataset
    samples = (
        replace(sample, instances=tuple(replace(each, box_only=True) for each in sample.instances))
        for sample in dataset.samples
    )
    return replace(dataset, samples=tuple(samples))


def _outlined(encoders: Encoders, sample: Sample, notes: Notes) -> Sample:
    boxes = [instance for instance in sample.instances if instance.box_only and not instance.point_only]
    points = [instance for instance in sample.instances if instance.point_only]
    prompts = [*(Prompt(box_xyxy=box.mask.box_xyxy) for box in boxes), *_point_prompts(points)]
    sam = encoders.sam2
    answers = segment(
        encoders.store, sam.encoder, sam.decoder, sample.path, sample.size_hw, prompts, bands=sample.bands
    )
    masks = {
        given: answer.mask if given.point_only else answer.mask.clipped(given.mask.box_xyxy)
        for given, answer in zip([*boxes, *points], answers, strict=True)
    }
    if not all(masks.values()):
        notes.add("SAM2 found nothing in a box or at a point, which stays as it is", sample.name)
    sample = replace(sample, instances=tuple(_with_mask(each, masks.get(each)) for each in sample.instances))
    if points and sample.partial and not sample.labelled_area:  # only now do they have a size
        return with_area(sample, area_around([each.mask for each in sample.instances], sample.size_hw))
    return sample


def _point_prompts(points: Sequence[Instance]) -> Iterator[Prompt]:
    if not points:
        return
    from scipy.spatial import KDTree  # slow to import

    centres = np.array([point.mask.box_xyxy[:2] for point in points]) + 0.5
    distinct = np.unique(centres, axis=0)
    _, nearest = KDTree(distinct).query(centres, range(1, min(_NEIGHBOURS + 1, len(distinct)) + 1))
    for own_and_others in distinct[nearest].tolist():
        positive = (True, *[False] * (len(own_and_others) - 1))
        yield Prompt(points_xy=tuple((x, y) for x, y in own_and_others), positive=positive)


def _with_mask(instance: Instance, mask: Mask | None) -> Instance:
    if not mask:
        return instance
    # A person vouched for the object but not for this outline, which so must never judge SAM2's decoder.
    provenance = Provenance.MODEL if instance.provenance is Provenance.MODEL else Provenance.APPROVED
    return replace(instance, mask=mask, provenance=provenance, box_only=False)
