"""Whether to go on labelling, in plain words, from the corrections that people have had to make."""

from collections.abc import Sequence
from itertools import dropwhile

from maskloop.service.status.report import ProjectStatus
from maskloop.service.status.summary import Corrections

_IMAGES_COMPARED = 5  # the latest, against as many before them
_LEAST_IMAGES = 3
_GOOD_SHARE = 0.1  # corrections an object
_IMPROVEMENT = 0.8
_FEW_OBJECTS = 10


def advise(project: ProjectStatus) -> list[str]:
    if (labels := project.labels) is None:
        return []
    if not labels.tasks:
        return ["Add some images to the project."]
    if labels.labelled_tasks >= labels.tasks:
        return ["Every image is labelled. Press Label everything for the counts and the map."]
    if not project.has_model:
        return ["Label every object in one image and Submit it. Soon after, images open pre-labelled."]
    # Once pre-labels have appeared, an image without any is one on which the model found nothing.
    spans = list(dropwhile(lambda span: not span.prelabelled, labels.corrections))
    latest = _latest(spans)
    if (images := sum(span.images for span in latest)) < _LEAST_IMAGES:
        return [f"It is too early to say. Correct {_LEAST_IMAGES} pre-labelled images, and Submit each."]

    corrections, objects = sum(s.corrections for s in latest), sum(s.objects for s in latest)
    advice = [f"Your last {images} images took {corrections:,} corrections, for {objects:,} objects."]
    earlier = _latest(spans[: -len(latest)])
    if _share(latest) <= _GOOD_SHARE:
        advice.append("The pre-labels are good. You can stop here and press Label everything.")
    elif sum(span.images for span in earlier) < _IMAGES_COMPARED:
        advice.append("Go on: the first ten images or so teach it the most.")
    elif _share(latest) < _IMPROVEMENT * _share(earlier):
        advice.append("Go on: the pre-labels are still getting better.")
    else:
        advice.append(
            "More labels have stopped helping much. Press Label everything, and let a random check correct "
            "the totals. If the same kind of correction keeps coming back, see whether it is labelled alike "
            "everywhere."
        )
    if rare := [label for label, count in labels.objects.items() if count < _FEW_OBJECTS]:
        advice.append(
            f"It has seen fewer than {_FEW_OBJECTS} of: {', '.join(rare)}. Label images that show them."
        )
    return advice


def _latest(spans: Sequence[Corrections]) -> Sequence[Corrections]:
    tails = (spans[start:] for start in reversed(range(len(spans))))
    return next((tail for tail in tails if sum(span.images for span in tail) >= _IMAGES_COMPARED), spans)


def _share(spans: Sequence[Corrections]) -> float:
    return sum(span.corrections for span in spans) / max(1, sum(span.objects for span in spans))
