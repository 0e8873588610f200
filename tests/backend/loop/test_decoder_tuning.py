from dataclasses import replace
from functools import partial

import pytest

import maskloop
from maskloop.loop.decoder_tuning import tune
from maskloop.loop.registry import Registry
from maskloop.loop.train import train_round
from maskloop_core.dataset import Provenance
from maskloop_core.geometry.mask import Mask
from maskloop_models.sam2 import tuning
from tests.shapes import first


def squared(instance):
    """A convention that stock SAM2 does not follow: a fruit is all of its box."""
    return replace(instance, mask=Mask.filled(instance.mask.box_xyxy))


def test_approved_masks_cannot_judge_the_decoder(encoders, demo, tmp_path):
    approved = first(demo, 12, lambda each: replace(each, provenance=Provenance.APPROVED))
    assert tune(Registry(tmp_path), approved, encoders) is None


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
