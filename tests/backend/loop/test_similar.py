"""Finding the rest of an image's objects from a few, and learning from an image that has only those few."""

from dataclasses import replace

import numpy as np
import pytest

import maskloop
from maskloop.loop import train
from maskloop.loop.completion import guarded_threshold
from maskloop.loop.registry import Registry
from maskloop.loop.round import Effort
from maskloop.loop.similar import THRESHOLD, Search
from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window
from maskloop_core.images import read_rgb
from maskloop_core.images.tiles import ImageArray, Tile
from maskloop_core.metrics.threshold import SHOW_NOTHING, Matches
from tests.rasters import disc, paint


@pytest.fixture(autouse=True)
def _shared_cache(encoders, monkeypatch):
    monkeypatch.setattr("maskloop.api.encoders.load_encoders", lambda *_: encoders)


def few_of(sample):
    """Return four trees and a dead one, and the other objects."""
    living, dead = (
        [each for each in sample.instances if each.label == name] for name in ("tree", "dead tree")
    )
    return living[:4] + dead[:1], living[4:] + dead[1:]


def edits(true, found):
    return Matches.of([(true, found)]).at(0).edits


@pytest.fixture(scope="module")
def partly_trained(plantation, encoders, tmp_path_factory):
    sample, registry = plantation.samples[0], Registry(tmp_path_factory.mktemp("rounds"))
    partly = replace(sample, instances=tuple(few_of(sample)[0]), partial=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(train._BUDGETS, Effort.QUICK, train._Budget(0.1, 96, 0))
        train.train_round(registry, replace(plantation, samples=(partly,)), encoders)
    return registry.serving(encoders)[1]


def test_five_examples_find_the_rest_with_their_classes(plantation):
    sample = plantation.samples[0]
    examples, others = few_of(sample)
    found = maskloop.find_similar(sample.path, examples)
    assert edits(others, found) <= 1
    assert {each.provenance for each in found} == {Provenance.MODEL}
    assert not any(each.mask.overlap(example.mask) for each in found for example in examples)


def test_boxes_serve_as_examples_and_rejected_objects_stay_away(plantation):
    sample = plantation.samples[0]
    examples, others = few_of(sample)
    boxes = [replace(each, mask=Mask.filled(each.mask.box_xyxy), box_only=True) for each in examples]
    found = maskloop.find_similar(sample.path, boxes, rejected=others[:2], min_score=0)
    assert not any(each.mask.iou(rejected.mask) > 0.1 for each in found for rejected in others[:2])
    assert edits(others[2:], [each for each in found if each.score > THRESHOLD]) <= 2


def test_a_large_frame_is_searched_from_the_examples_outwards(encoders):
    size_hw = (500, 1700)
    plants = [disc(x, y, 16) for x in range(60, 1700, 130) for y in (120, 380)]
    examples, others = plants[-4:], plants[:-4]
    frame = Tile(ImageArray.of(paint(size_hw, plants)))
    search = Search(encoders, encoders.sam2.decoder, frame, examples)
    assert [window.x1 for window in search.windows] == [1700, 1024]
    assert 0 < len(search.merged(1)) < len(others)
    assert edits(others, [each for each in search.merged() if each.score > THRESHOLD]) == 0

    marked = replace(search, area=Mask.filled(Window(0, 0, 250, 500)))
    assert len(marked.windows) == 1
    assert edits(plants[:4], [each for each in marked.merged() if each.score > THRESHOLD]) == 0


def test_a_partly_labelled_image_gives_prelabels_that_save_edits(partly_trained, plantation):
    sample = plantation.samples[1]
    assert edits(sample.instances, partly_trained.predict(sample.path)) < len(sample.instances) / 2


def test_partly_labelled_images_show_nothing_while_a_class_has_no_example(plantation):
    sample = plantation.samples[0]
    living = replace(sample, instances=tuple(few_of(sample)[0][:4]), partial=True)
    assert guarded_threshold(replace(plantation, samples=(living,))) == SHOW_NOTHING
    assert guarded_threshold(replace(plantation, samples=(living, plantation.samples[1]))) is None
    bare_ground = replace(plantation.samples[1], instances=())
    assert guarded_threshold(replace(plantation, samples=(living, bare_ground))) == SHOW_NOTHING


def test_a_small_labelled_area_alone_gives_only_sure_prelabels(plantation):
    sample = replace(plantation.samples[0], partial=True, labelled_area=Mask.filled(Window(0, 0, 300, 300)))
    small = replace(plantation, samples=(replace(sample, instances=tuple(few_of(sample)[0])),))
    assert train.DEFAULT_THRESHOLD < guarded_threshold(small) < SHOW_NOTHING
    assert guarded_threshold(small, Effort.THOROUGH) is None
    assert guarded_threshold(replace(plantation, samples=(sample,))) is None


def test_a_model_names_the_class_that_no_example_has(partly_trained, plantation):
    sample = plantation.samples[1]
    examples, others = few_of(sample)
    found = maskloop.find_similar(sample.path, examples[:4], model=partly_trained, min_score=0.2)
    assert "dead tree" in {each.label for each in found}
    assert edits(others + examples[4:], found) < len(others) / 4


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        ([], "no example"),
        ([Instance("tree", EMPTY_MASK)], "Example 1 is empty"),
        ([disc(50, 50, 9), disc(2000, 50, 9)], "Example 2 .* 1152x864"),
        ([np.ones((4, 4))], "takes instances"),
    ],
)
def test_unusable_examples_are_named(plantation, examples, cause):
    with pytest.raises(maskloop.MaskloopError, match=cause):
        maskloop.find_similar(read_rgb(plantation.samples[0].path), examples)
