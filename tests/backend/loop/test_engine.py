import copy
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from PIL import Image

from maskloop.loop import history
from maskloop.loop.engine import Loop
from maskloop_core.dataset import Provenance
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.metrics.matching import match


def first(dataset, count, change=lambda instance: instance):
    samples = dataset.samples[:count]
    return replace(
        dataset, samples=tuple(replace(s, instances=tuple(map(change, s.instances))) for s in samples)
    )


def f1(true, shown):
    right = sum(partner is not None for pair in zip(true, shown, strict=True) for partner in match(*pair))
    return 2 * right / sum(map(len, (*true, *shown)))


@pytest.fixture(scope="module")
def first_round(resources, demo, tmp_path_factory):
    loop = Loop(tmp_path_factory.mktemp("rounds"), resources.sam(), resources.store)
    assert loop.serving() is None
    loop.train_round(first(demo, 3))
    return loop.folder


@pytest.fixture
def loop(resources, first_round, tmp_path, short_rounds):
    return Loop(shutil.copytree(first_round, tmp_path / "rounds"), resources.sam(), resources.store)


def test_three_images_are_enough_for_separate_objects(loop, demo):
    labeller, others = loop.serving(), demo.samples[3:9]
    shown = [labeller.label(sample.path) for sample in others]
    assert f1([sample.instances for sample in others], shown) >= 0.95
    assert {instance.provenance for each in shown for instance in each} == {Provenance.MODEL}
    assert (labeller.round.score, labeller.round.held_out) == (None, 0)
    assert loop.serving() is labeller


def test_one_image_tells_classes_of_different_colours_apart(resources, demo, tmp_path, short_rounds):
    loop, others = Loop(tmp_path, resources.sam(), resources.store), demo.samples[1:9]
    loop.train_round(first(demo, 1))
    pairs = [
        (true.label, shown.label)
        for sample in others
        for shown in loop.serving().label(sample.path)
        for true in sample.instances
        if true.mask.iou(shown.mask) > 0.5
    ]
    assert len(pairs) > 30
    assert set(pairs) == {("orange", "orange"), ("lime", "lime")}


def test_a_wider_image_is_labelled_at_the_scale_that_was_learned(loop, demo, tmp_path):
    pair, mosaic = demo.samples[3:5], Image.new("RGB", (1600, 600))
    true = []
    for column, sample in enumerate(pair):
        mosaic.paste(Image.open(sample.path), (800 * column, 0))
        true += [replace(each, mask=each.mask.shifted(800 * column, 0)) for each in sample.instances]
    mosaic.save(tmp_path / "mosaic.png")
    assert f1([true], [loop.serving().label(tmp_path / "mosaic.png")]) >= 0.9


def test_a_worse_round_does_not_serve(loop, demo):
    good = first(demo, 6)
    swapped = {"orange": "lime", "lime": "orange"}
    spoilt = first(demo, 3, lambda each: replace(each, label=swapped[each.label]))
    result = loop.train_round(replace(good, samples=spoilt.samples + good.samples[3:]))
    assert (result.promoted, result.held_out) == (False, 2)
    assert loop.serving().round.number == history.serving_round(loop.folder).number == 1
    assert [each.promoted for each in history.read_history(loop.folder)] == [True, False]


def test_renamed_classes_empty_partial_and_unreadable_images_all_train(loop, demo, tmp_path):
    dataset = first(demo, 6, lambda each: replace(each, label=f"橙 {each.label}"))
    Image.new("RGB", (800, 600), "dimgrey").save(tmp_path / "empty.png")
    (tmp_path / "cut.jpg").write_bytes(demo.samples[0].path.read_bytes()[:5000])
    odd = [replace(dataset.samples[0], name=name, path=tmp_path / name) for name in ("cut.jpg", "gone.jpg")]
    odd += [replace(odd[0], name="empty", path=tmp_path / "empty.png", instances=())]
    odd += [
        replace(dataset.samples[1], name="partial", instances=dataset.samples[1].instances[:1], partial=True)
    ]
    result = loop.train_round(replace(dataset, samples=(*dataset.samples, *odd)))
    assert result.promoted
    assert result.score >= 0.9
    assert {each.label for each in loop.serving().label(demo.samples[6].path)} == {"橙 orange", "橙 lime"}
    assert loop.serving().prepare([odd[0].path, odd[1].path, odd[2].path]).keys() == {
        odd[0].path,
        odd[1].path,
    }
    with pytest.raises(UnreadableImageError):
        loop.serving().label(odd[0].path)


def test_model_labels_teach_but_never_judge(loop, demo):
    result = loop.train_round(first(demo, 6, lambda each: replace(each, provenance=Provenance.MODEL)))
    assert (result.promoted, result.score) == (True, None)


def test_a_set_without_objects_is_refused_and_the_old_round_serves_on(loop, demo):
    with pytest.raises(MaskloopError, match="label at least one"):
        loop.train_round(replace(demo, samples=(replace(demo.samples[0], instances=()),)))
    assert loop.serving().round.number == 1


def test_old_weights_are_pruned_and_damaged_ones_never_serve(loop, demo):
    for _ in range(2):
        loop.train_round(first(demo, 3))
    older, newest = sorted(loop.folder.glob("*/weights.safetensors"))
    newest.write_bytes(newest.read_bytes()[:-4] + b"junk")
    assert loop.serving().round.number == history.serving_round(loop.folder).number == 2
    older.with_name("round.json").write_text("{")
    assert loop.serving() is history.serving_round(loop.folder) is None


def test_a_round_does_not_serve_on_another_encoders_features(loop, resources):
    sam = copy.copy(resources.sam())
    sam.encoder = replace(sam.encoder, key="another")
    assert Loop(loop.folder, sam, resources.store).serving() is None


def test_ranking_skips_unreadable_images(loop, demo, tmp_path):
    paths = [sample.path for sample in demo.samples[:6]]
    assert sorted(loop.rank([tmp_path / "gone.jpg", *paths[3:]], paths[:3], 9)) == paths[3:]


def test_the_history_and_the_decoders_need_no_pytorch():
    code = "import sys, maskloop.loop.history, maskloop.loop.decoders; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
