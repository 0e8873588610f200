import numpy as np
import pytest

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.metrics.matching import box_movement, match


def box(x0, x1, label="weed", **fields):
    return Instance(label, Mask.filled(Window(x0, 0, x1, 10)), **fields)


@pytest.mark.parametrize(
    ("true", "shown", "partners"),
    [
        ([], [], []),
        ([], [box(0, 10)], [None]),
        ([box(0, 10)], [], []),
        ([box(0, 10)], [box(0, 5)], [0]),
        ([box(0, 10)], [box(0, 4)], [None]),
        ([box(0, 10)], [box(0, 10, "crop")], [None]),
        ([box(0, 10)], [box(0, 8), box(0, 10)], [0, None]),
        ([box(0, 10, "crop"), box(0, 8), box(0, 9)], [box(0, 10), box(0, 10)], [2, 1]),
    ],
)
def test_objects_pair_once_by_class_and_overlap(true, shown, partners):
    assert match(true, shown) == partners


def test_a_true_object_without_an_outline_is_compared_by_its_box():
    diagonal = Instance("weed", Mask.from_array(np.eye(10)))
    assert match([box(0, 10)], [diagonal]) == [None]
    assert match([box(0, 10, box_only=True)], [diagonal]) == [0]


def test_only_objects_found_both_times_have_moved():
    assert box_movement([box(0, 10), box(50, 60)], [box(20, 30), box(0, 8)]) == [pytest.approx(0.2)]
