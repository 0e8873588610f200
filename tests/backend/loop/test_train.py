import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from maskloop.loop.active_learning import rank
from maskloop.loop.box_to_mask import find_instances
from maskloop.loop.config import CONFIG_FILE
from maskloop.loop.registry import Registry
from maskloop.loop.train import train_round
from maskloop_core.dataset import Provenance
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images.tiles import Tile
from maskloop_core.metrics.threshold import Matches
from maskloop_models.detectors.interface import Detection
from maskloop_models.sam2.encoder import INT8_MARK
from tests.shapes import first


def f1(true, shown):
    return Matches.of(zip(true, shown, strict=True)).at(0).f1


def with_first_three_swapped(demo):
    swapped = {"orange": "lime", "lime": "orange"}
    spoilt = first(demo, 3, lambda each: replace(each, label=swapped[each.label]))
    return replace(demo, samples=spoilt.samples + demo.samples[3:6])


@pytest.fixture(scope="module")
def first_round(encoders, demo, tmp_path_factory):
    registry = Registry(tmp_path_factory.mktemp("rounds"))
    assert registry.serving(encoders) is None
    train_round(registry, first(demo, 3), encoders)
    return registry.folder


@pytest.fixture
def registry(first_round, tmp_path, short_rounds):
    return Registry(shutil.copytree(first_round, tmp_path / "rounds"))


def test_three_images_are_enough_for_separate_objects(registry, encoders, demo):
    (record, model), others = registry.serving(encoders), demo.samples[3:9]
    shown = [model.predict(sample.path) for sample in others]
    assert f1([sample.instances for sample in others], shown) >= 0.95
    assert {instance.provenance for each in shown for instance in each} == {Provenance.MODEL}
    assert (record.score, record.held_out) == (None, 0)
    assert model.config.encoders.keys() == {"sam2", "dinov2"}
    assert registry.serving_model(encoders) is model


def test_one_image_tells_classes_of_different_colours_apart(encoders, demo, tmp_path, short_rounds):
    train_round(registry := Registry(tmp_path), first(demo, 1), encoders)
    pairs = [
        (true.label, shown.label)
        for sample in demo.samples[1:9]
        for shown in registry.serving_model(encoders).predict(sample.path)
        for true in sample.instances
        if true.mask.iou(shown.mask) > 0.5
    ]
    assert len(pairs) > 30
    assert set(pairs) == {("orange", "orange"), ("lime", "lime")}


def test_a_wider_image_is_labelled_at_the_scale_that_was_learned(registry, encoders, demo):
    pair, mosaic = demo.samples[3:5], Image.new("RGB", (1600, 600))
    true = []
    for column, sample in enumerate(pair):
        mosaic.paste(Image.open(sample.path), (800 * column, 0))
        true += [replace(each, mask=each.mask.shifted(800 * column, 0)) for each in sample.instances]
    assert f1([true], [registry.serving_model(encoders).predict(np.asarray(mosaic))]) >= 0.9


def test_a_worse_round_does_not_serve(registry, encoders, demo):
    result = train_round(registry, with_first_three_swapped(demo), encoders)
    assert (result.promoted, result.held_out) == (False, 2)
    assert registry.serving(encoders)[0].number == registry.serving_round().number == 1
    assert [each.promoted for each in registry.rounds()] == [True, False]


def test_a_model_keeps_its_encoder_until_a_round_validates_it_with_the_new_one(registry, encoders, demo):
    int8 = encoders.sam2.encoder
    exact = replace(int8, key=int8.key.removesuffix(INT8_MARK))
    encoders = replace(encoders, sam2=replace(encoders.sam2, exact_encoder=exact))
    config_file = registry.model_folder(registry.serving_round()) / CONFIG_FILE
    config_file.write_text(config_file.read_text().replace(int8.key, exact.key))
    before = registry.serving_model(encoders)
    assert before.encoders.sam2.encoder is exact

    assert train_round(registry, with_first_three_swapped(demo), encoders).promoted
    after = registry.serving_model(encoders)
    assert after.encoders.sam2.encoder is int8
    assert after.config.detector_sha256 == before.config.detector_sha256  # the spoilt labels lost
    assert after.version != before.version


def test_a_round_does_not_serve_on_other_sam2_weights(registry, encoders):
    other = replace(encoders.sam2, weights=replace(encoders.sam2.weights, digest="another"))
    assert registry.serving(replace(encoders, sam2=other)) is None


def test_renamed_classes_empty_partial_and_unreadable_images_all_train(registry, encoders, demo, tmp_path):
    dataset = first(demo, 6, lambda each: replace(each, label=f"橙 {each.label}"))
    Image.new("RGB", (800, 600), "dimgrey").save(tmp_path / "empty.png")
    (tmp_path / "cut.jpg").write_bytes(demo.samples[0].path.read_bytes()[:5000])
    odd = [replace(dataset.samples[0], name=name, path=tmp_path / name) for name in ("cut.jpg", "gone.jpg")]
    odd += [replace(odd[0], name="empty", path=tmp_path / "empty.png", instances=())]
    odd += [
        replace(dataset.samples[1], name="partial", instances=dataset.samples[1].instances[:1], partial=True)
    ]

    result = train_round(registry, replace(dataset, samples=(*dataset.samples, *odd)), encoders)
    assert result.promoted
    assert result.score >= 0.9
    model = registry.serving_model(encoders)
    assert {each.label for each in model.predict(demo.samples[6].path)} == {"橙 orange", "橙 lime"}
    with pytest.raises(UnreadableImageError):
        model.predict(odd[0].path)


def test_model_labels_teach_but_never_judge(registry, encoders, demo):
    guesses = first(demo, 6, lambda each: replace(each, provenance=Provenance.MODEL))
    result = train_round(registry, guesses, encoders)
    assert (result.promoted, result.score) == (True, None)


def test_a_set_without_objects_is_refused_and_the_old_round_serves_on(registry, encoders, demo):
    with pytest.raises(MaskloopError, match="label at least one"):
        train_round(registry, replace(demo, samples=(replace(demo.samples[0], instances=()),)), encoders)
    assert registry.serving_round().number == 1


def test_old_models_are_pruned_and_damaged_ones_never_serve(registry, encoders, demo):
    for _ in range(2):
        train_round(registry, first(demo, 3), encoders)
    older, newest = sorted(registry.folder.glob("*/model/detector.safetensors"))
    newest.write_bytes(newest.read_bytes()[:-4] + b"junk")
    assert registry.serving(encoders)[0].number == registry.serving_round().number == 2

    (older.parents[1] / "round.json").write_text("{")
    assert registry.serving(encoders) is registry.serving_round() is None


def test_ranking_skips_unreadable_images(registry, encoders, demo, tmp_path):
    paths, model = [sample.path for sample in demo.samples[:6]], registry.serving_model(encoders)
    assert sorted(rank([tmp_path / "gone.jpg", *paths[3:]], paths[:3], 9, encoders, model)) == paths[3:]


def test_a_detector_gets_what_it_needs_and_its_own_masks_are_kept(encoders, demo):
    class LeftHalf:
        needs = ("pixels", "summary")

        def detect(self, features):
            assert features.keys() == set(self.needs)
            return [Detection((0, 0, 0.5, 1), "half", 0.7, mask=np.array([[True, False]]))]

    [found] = find_instances(encoders, LeftHalf(), None, Tile(demo.samples[0].path))
    assert (found.mask, found.score) == (Mask.filled(Window(0, 0, 400, 600)), 0.7)
