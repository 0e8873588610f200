from dataclasses import replace
from functools import partial

import pytest

from maskloop.loop import decoder_tuning
from maskloop.loop.decoders import Decoders, last_tuning
from maskloop.loop.engine import Loop
from maskloop_core.dataset import Provenance
from maskloop_models.sam2 import tuning
from maskloop_models.sam2.clicker import Verdict


@pytest.fixture
def loop(resources, tmp_path):
    return Loop(tmp_path, resources.sam(), resources.store)


def test_approved_masks_cannot_judge_the_decoder(loop, demo):
    samples = tuple(
        replace(sample, instances=tuple(replace(i, provenance=Provenance.APPROVED) for i in sample.instances))
        for sample in demo.samples
    )
    assert loop.tune_decoder(replace(demo, samples=samples)) is None


def test_a_tuned_decoder_serves_until_a_better_one_comes(loop, resources, demo, monkeypatch):
    good, bad = Verdict(clicks=1, box_iou=0.9), Verdict(clicks=2, box_iou=0.8)
    verdicts = iter([good, bad, bad, good])  # the new decoder's, then the serving one's
    monkeypatch.setattr(decoder_tuning, "judge", lambda *_: next(verdicts))
    monkeypatch.setattr(tuning, "tune_decoder", partial(tuning.tune_decoder, steps=1))
    labelled, stock = replace(demo, samples=demo.samples[:6]), resources.sam().decoder

    assert loop.tune_decoder(labelled).promoted
    assert (tuned := loop.decoder()) is not stock
    assert not loop.tune_decoder(labelled).promoted
    assert loop.decoder() is tuned
    assert last_tuning(loop.folder).serving == 1

    [weights] = loop.folder.glob("decoders/decoder-*")
    for file in weights.iterdir():
        file.unlink()
    assert Decoders(loop.folder, resources.sam()).serving() is stock
