import cv2
import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.metrics.confusion import instance_confusion, pixel_confusion, pixel_scores
from maskloop_core.metrics.precision import mean_ap, rank_predictions

SIZE_HW = (64, 80)
CLASSES = ("a", "b", "c")


def square(label, x, score=None):
    return Instance(label, Mask.filled(Window(x, 0, x + 10, 10)), score=score)


def ellipse(label, geometry, score=None):
    x, y, width, height = (int(value) for value in geometry)
    pixels = cv2.ellipse(np.zeros(SIZE_HW, np.uint8), (x, y), (width, height), 30, 0, 360, 1, -1)
    return Instance(label, Mask.from_array(pixels), score=score)


def random_image(rng):
    true, predicted = [], []
    for _ in range(rng.integers(0, 7)):
        label, geometry = str(rng.choice(CLASSES)), rng.uniform((8, 8, 5, 5), (70, 56, 14, 14))
        true.append(ellipse(label, geometry))
        for _ in range(rng.integers(0, 4)):
            guess = label if rng.random() < 0.8 else str(rng.choice(CLASSES))
            predicted.append(ellipse(guess, geometry + rng.uniform(-2, 2, 4), round(rng.random(), 1)))
    return true, predicted


def as_coco(instances_by_image):
    annotations = []
    for image_id, instances in enumerate(instances_by_image):
        for instance in instances:
            encoded = rle.encode(np.asfortranarray(instance.mask.to_array(SIZE_HW), np.uint8))
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": CLASSES.index(instance.label),
                    "segmentation": encoded,
                    "bbox": rle.toBbox(encoded).tolist(),
                    "area": instance.mask.area,
                    "iscrowd": 0,
                    "score": instance.score,
                }
            )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i, "height": 64, "width": 80} for i in range(len(instances_by_image))],
        "categories": [{"id": i} for i in range(len(CLASSES))],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shape", "iou_type"), [("mask", "segm"), ("box", "bbox")])
def test_average_precision_equals_pycocotools(seed, shape, iou_type):
    rng = np.random.default_rng(seed)
    images = [random_image(rng) for _ in range(12)]
    reference = COCOeval(*(as_coco(side) for side in zip(*images, strict=True)), iou_type)
    reference.evaluate()
    reference.accumulate()
    reference.summarize()

    assert mean_ap(images, shape) == pytest.approx((reference.stats[1], reference.stats[0]))
    curve = rank_predictions(images, shape)["b"].precision_curve()
    assert curve == pytest.approx(reference.eval["precision"][0, :, 1, 0, -1])


def test_nothing_true_or_nothing_predicted_scores_zero():
    assert mean_ap([]) == (0, 0)
    assert mean_ap([([], [square("a", 0, 0.9)])]) == (0, 0)
    assert mean_ap([([square("a", 0)], [])]) == (0, 0)


def test_an_operating_point_counts_only_what_is_shown():
    true = [square("a", 0), square("a", 20)]
    predicted = [square("a", 0, 0.9), square("a", 40, 0.6), square("a", 20, 0.2)]
    ranking = rank_predictions([(true, predicted)])["a"]
    assert ranking.at(0.7) == pytest.approx((1, 0.5, 2 / 3))
    assert ranking.at(0.1) == pytest.approx((2 / 3, 1, 0.8))


def test_confusion_tells_mistaken_missed_and_spurious_objects_apart():
    true = [square("a", 0), square("a", 20), square("b", 40)]
    predicted = [square("a", 0, 0.9), square("b", 20, 0.9), square("a", 60, 0.9)]
    assert instance_confusion([(true, predicted)], ("a", "b")).tolist() == [[0, 1, 0], [0, 1, 1], [1, 0, 0]]


def test_pixel_scores_leave_out_an_absent_class():
    iou, accuracy = pixel_scores(pixel_confusion(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), 3))
    np.testing.assert_allclose(iou, [1 / 2, 2 / 3, np.nan])
    np.testing.assert_allclose(accuracy, [1 / 2, 1, np.nan])
