"""A sample's labels as a task holds them: people's in an annotation, a model's in a prediction."""

from collections.abc import Sequence

from maskloop.studio.api import Json
from maskloop_core.dataset import Instance, Provenance, Sample
from maskloop_core.label_studio.config import PARTLY_LABELLED, LabelConfig
from maskloop_core.label_studio.provenance import sealed
from maskloop_core.label_studio.results import instance_to_results, labelled_area_to_results
from maskloop_core.label_studio.tasks import IMPORTED
from maskloop_core.notes import Notes


def task_columns(sample: Sample) -> Json:
    """Return the task data that lets an export keep the sample's split and group."""
    return {key: value for key, value in (("split", sample.split), ("group", sample.group)) if value}


def task_labels(sample: Sample, config: LabelConfig, notes: Notes) -> dict[str, list[Json]]:
    """Return the task's `annotations` or `predictions`, or neither if nothing is known about the image.

    An image with any model label awaits review as a whole, so all its objects go into the prediction.
    """
    if sample.partial and not sample.instances:
        return {}
    if names := dict.fromkeys(name for each in sample.instances for name, _ in each.attributes):
        notes.left_out("attributes, which `import` does not carry", f"{', '.join(names)} in {sample.name}")
    unmarkable = sample.partial and config.completeness_name is None
    if not sample.reviewed or unmarkable:
        if sample.reviewed:
            notes.add('Loaded as a prediction, since the project has no "partly labelled" box', sample.name)
        scores = [1.0 if instance.score is None else instance.score for instance in sample.instances]
        results = [result for region in _regions(sample, config) for result in sealed(region)]
        return {
            "predictions": [
                {"result": results, "score": sum(scores) / len(scores), "model_version": IMPORTED}
            ]
        }

    results = [
        result | {"origin": _origin(instance)}
        for instance, region in zip(sample.instances, _regions(sample, config), strict=True)
        for result in (sealed(region) if instance.provenance is Provenance.APPROVED else region)
    ]
    if sample.partial:
        control = {"from_name": config.completeness_name, "to_name": config.image.name}
        results.append(
            control | {"id": "partial", "type": "choices", "value": {"choices": [PARTLY_LABELLED]}}
        )
    if sample.labelled_area:
        results += (area := labelled_area_to_results(sample.labelled_area, config, sample.size_hw))
        if not area:
            notes.left_out("a labelled area that the project cannot hold as a rectangle", sample.name)
    return {"annotations": [{"result": results}]}


def _regions(sample: Sample, config: LabelConfig) -> Sequence[list[Json]]:
    item_index = 0 if config.image.is_list else None
    return [
        instance_to_results(
            instance,
            config,
            sample.size_hw,
            region_id=f"imported-{number}",
            item_index=item_index,
            faithful=True,
        )
        for number, instance in enumerate(sample.instances, start=1)
    ]


def _origin(instance: Instance) -> str:
    return "prediction" if instance.provenance is Provenance.APPROVED else "manual"
