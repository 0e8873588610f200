"""Outlining with SAM2 the objects that a dataset gives only as boxes."""

from dataclasses import replace

from maskloop.embeddings import EmbeddingStore
from maskloop.inference.interactive import segment
from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.geometry.mask import Mask
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_models.sam2 import Prompt, Sam2


def outline_boxes(
    sam: Sam2, store: EmbeddingStore, dataset: Dataset, notes: Notes, progress: Progress
) -> Dataset:
    def outlined(sample: Sample) -> Sample:
        boxes = [instance for instance in sample.instances if instance.box_only]
        prompts = [Prompt(box_xyxy=box.mask.box_xyxy) for box in boxes]
        answers = segment(store, sam.encoder, sam.decoder, sample.path, sample.size_hw, prompts)
        masks = {
            box: answer.mask.clipped(box.mask.box_xyxy) for box, answer in zip(boxes, answers, strict=True)
        }
        if not all(masks.values()):
            notes.add("SAM2 found nothing in a box, which stays a box", sample.name)
        return replace(sample, instances=tuple(_with_mask(i, masks.get(i)) for i in sample.instances))

    samples = []
    for done, sample in enumerate(dataset.samples):
        progress("Outlining boxes", done, len(dataset.samples))
        samples.append(outlined(sample) if any(i.box_only for i in sample.instances) else sample)
    return replace(dataset, samples=tuple(samples))


def _with_mask(instance: Instance, mask: Mask | None) -> Instance:
    if not mask:
        return instance
    # A person vouched for the object but not for this outline, which so must never judge SAM2's decoder.
    provenance = Provenance.MODEL if instance.provenance is Provenance.MODEL else Provenance.APPROVED
    return replace(instance, mask=mask, provenance=provenance, box_only=False)
