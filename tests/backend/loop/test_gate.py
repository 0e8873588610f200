import pytest

from maskloop.loop.gate import DEFAULT_THRESHOLD, SHOW_NOTHING, judge
from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window


def image(right, wrong, missed=0):
    """Return true objects and candidates, given the scores of the right and the wrong candidates."""

    def at(place, score=None):
        return Instance("weed", Mask.filled(Window(2 * place, 0, 2 * place + 1, 1)), score=score)

    candidates = [at(place, score) for place, score in enumerate(right)]
    candidates += [at(1000 + place, score) for place, score in enumerate(wrong)]
    return [at(place) for place in range(len(right) + missed)], candidates


@pytest.mark.parametrize(("right", "wrong"), [(0.8, 0.55), (0.33, 0.16)])
def test_the_threshold_falls_between_right_and_wrong(right, wrong):
    verdict = judge([image([right] * 20, [wrong] * 20, missed=1)])
    assert wrong < verdict.threshold < right
    assert (verdict.edits, verdict.f1) == (1, pytest.approx(40 / 41))


def test_junk_is_not_shown_however_sure_the_detector_is():
    verdict = judge([image([0.99], [0.99] * 5, missed=3)])
    assert (verdict.threshold, verdict.edits) == (SHOW_NOTHING, 4)


def test_one_object_barely_moves_the_threshold():
    assert judge([image([0.9], [0.7])]).threshold == pytest.approx(DEFAULT_THRESHOLD, abs=0.02)


def test_images_without_objects_can_judge():
    assert judge([image([], [])]).f1 == 1
    assert judge([image([], [0.5, 0.6])]).edits == 0
