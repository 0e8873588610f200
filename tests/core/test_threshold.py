import pytest

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.metrics.threshold import SHOW_NOTHING, Matches


def worth_showing(images):
    return Matches.of(images).worth_showing(0.4)


def image(right, wrong, missed=0):
    """Return true objects and candidates, given the scores of the right and the wrong candidates."""

    def at(place, score=None):
        return Instance("weed", Mask.filled(Window(2 * place, 0, 2 * place + 1, 1)), score=score)

    candidates = [at(place, score) for place, score in enumerate(right)]
    candidates += [at(1000 + place, score) for place, score in enumerate(wrong)]
    return [at(place) for place in range(len(right) + missed)], candidates


@pytest.mark.parametrize(("right", "wrong"), [(0.8, 0.55), (0.33, 0.16)])
def test_the_threshold_falls_between_right_and_wrong(right, wrong):
    best = worth_showing([image([right] * 20, [wrong] * 20, missed=1)])
    assert wrong < best.threshold < right
    assert (best.edits, best.f1) == (1, pytest.approx(40 / 41))


def test_junk_is_not_shown_however_sure_the_detector_is():
    best = worth_showing([image([0.99], [0.99] * 5, missed=3)])
    assert (best.threshold, best.edits) == (SHOW_NOTHING, 4)


def test_one_object_barely_moves_the_threshold():
    assert worth_showing([image([0.9], [0.7])]).threshold == pytest.approx(0.4, abs=0.02)


def test_images_without_objects_can_judge():
    assert worth_showing([image([], [])]).f1 == 1
    assert worth_showing([image([], [0.5, 0.6])]).edits == 0


def test_a_weak_model_shows_what_raises_f1_although_it_costs_edits():
    matches = Matches.of([image([0.5] * 20, [0.5] * 30 + [0.2] * 200, missed=30)])
    assert matches.worth_showing(0.25).shown == 0
    assert matches.best(0.25).shown == 50


def test_a_few_objects_cannot_prove_that_a_model_costs_edits():
    assert worth_showing([image([0.6] * 8, [0.6] * 9, missed=8)]).shown == 17
    assert worth_showing([image([0.6] * 8, [0.6] * 9, missed=8)] * 20).shown == 0
