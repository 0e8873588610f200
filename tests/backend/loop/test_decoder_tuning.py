from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import maskloop
from maskloop.loop import rehearsal
from maskloop.loop.decoder_tuning import tune
from maskloop.loop.registry import Registry
from maskloop.loop.train import train_round
from maskloop_core.dataset import Provenance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import silent
from maskloop_models.detectors.interface import TileSample
from maskloop_models.sam2 import Example, tuning
from tests.shapes import first


def squared(instance):
    """A convention that stock SAM2 does not follow: a fruit is all of its box."""
    return replace(instance, mask=Mask.filled(instance.mask.box_xyxy))


def test_approved_masks_cannot_judge_the_decoder(encoders, demo, tmp_path):
    approved = first(demo, 12, lambda each: replace(each, provenance=Provenance.APPROVED))
    assert tune(Registry(tmp_path), approved, encoders) is None


def test_rehearsed_prompts_point_at_their_masks(encoders, demo, monkeypatch):
    monkeypatch.setattr(rehearsal, "_SCHEDULE", 0.06)
    *taught, unmet = (TileSample(each.name, Tile(each.path), each.instances) for each in demo.samples[:3])
    example = Example({}, unmet.tile.size_hw, [each.mask for each in unmet.instances])
    proposals = rehearsal.rehearsed_prompts(taught, [(unmet, example)], encoders, 0, silent)
    assert {each.mask for each in proposals} == set(example.masks)
    assert all(Mask.filled(Window(*map(round, p.prompt.box_xyxy))).iou(p.mask) > 0.2 for p in proposals)


@pytest.mark.slow
def test_fit_learns_a_convention_of_the_labels(workspace, demo, monkeypatch, short_rounds):
    monkeypatch.setattr(tuning, "tune_decoder", partial(tuning.tune_decoder, steps=80))
    model = maskloop.fit(first(demo, 6, squared), workspace=workspace.root)
    tuned, stock = (
        np.mean([each.mask.iou(squared(each).mask) for each in one.predict(demo.samples[6].path)])
        for one in (model, replace(model, decoder=model.encoders.sam2.decoder))
    )
    assert tuned > stock + 0.01


@pytest.mark.slow
def test_a_decoder_that_learns_a_convention_serves_until_a_better_one_comes(
    encoders, demo, tmp_path, monkeypatch, short_rounds
):
    registry, labelled, stock = Registry(tmp_path / "rounds"), first(demo, 6, squared), encoders.sam2.decoder
    train_round(registry, labelled, encoders)
    tune_decoder = tuning.tune_decoder

    monkeypatch.setattr(tuning, "tune_decoder", partial(tune_decoder, steps=40))
    result = tune(registry, labelled, encoders)
    assert result.promoted
    assert result.clicks < result.clicks_before
    assert (tuned := registry.decoders.best(encoders.sam2)).digest
    assert registry.serving_model(encoders).decoder is stock  # its threshold was chosen with that one

    assert train_round(registry, labelled, encoders).held_out == 2
    assert registry.serving_model(encoders).config.decoder == tuned.digest
    assert len(registry.seen()) == 4  # neither has learned from the images that validate both

    monkeypatch.setattr(tuning, "tune_decoder", partial(tune_decoder, steps=1))
    assert not tune(registry, labelled, encoders).promoted
    assert registry.decoders.best(encoders.sam2) is tuned

    registry.serving_model(encoders).save(tmp_path / "saved")
    for file in registry.folder.glob("decoders/decoder-*/*"):
        file.unlink()
    assert Registry(registry.folder).decoders.best(encoders.sam2) is stock
    assert maskloop.load(tmp_path / "saved").decoder.digest == tuned.digest
