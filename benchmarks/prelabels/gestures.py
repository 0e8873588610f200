"""Labelling a whole set from nothing: by stock SAM2's clicks, and in the editor with the loop behind it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from benchmarks.loop_bench import Bench
from benchmarks.prelabels.editor import Editor
from benchmarks.prelabels.labeller import GOOD_IOU, Labeller
from benchmarks.prelabels.worker import Worker
from maskloop.embeddings.encoders import FOR_DECODING
from maskloop.inference import interactive
from maskloop.loop.registry import Registry
from maskloop.loop.similar import FEATURES, THRESHOLD, Search
from maskloop.service.context import Project
from maskloop.settings import load_settings
from maskloop.studio.templates import label_config
from maskloop.workspace import ProjectKey
from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.geometry.mask import Mask
from maskloop_core.images.tiles import Tile
from maskloop_core.label_studio.config import parse_config
from maskloop_models.sam2 import Prompt
from maskloop_models.sam2.clicker import clicks_needed

# The labeller's pace, which decides how many rounds fit between two images.
_IMAGE_S, _OBJECT_S, _GESTURE_S = 3, 1, 2


def stock_clicks(bench: Bench, truth: Dataset) -> int:
    decoder, clicks = replace(bench.sam.decoder, refine=False), 0
    for sample in truth.samples:
        features = bench.encoders.features(Tile(sample.path), FOR_DECODING)
        clicks += sum(
            clicks_needed(decoder, features, sample.size_hw, i.mask, GOOD_IOU) for i in sample.instances
        )
    return clicks


def simulate(bench: Bench, truth: Dataset, seed: int, previews: bool) -> dict[str, Any]:
    """Return the gestures by kind, and a record of each image in its turn. The seed shuffles the images."""
    rng, label = np.random.default_rng(seed), truth.classes[0]
    gestures, images = Counter[str](), []
    with bench.workspace() as workspace:
        folder = workspace.project(ProjectKey(1, 0))
        project = Project(None, folder, Registry(folder.rounds), load_settings(workspace=workspace.root))
        worker = Worker(project, parse_config(label_config(truth.classes)))
        try:
            for sample in (truth.samples[index] for index in rng.permutation(len(truth.samples))):
                editor = open_image(project, sample, label)
                (labeller := Labeller(editor, sample.instances, rng, previews)).label()
                made, objects = editor.gestures.total(), len(sample.instances)
                gestures, label = gestures + editor.gestures, editor.label
                images.append({"objects": objects, "gestures": made, "wrong": len(labeller.wrong())})
                if len(images) < len(truth.samples):
                    worker.work(_IMAGE_S + _OBJECT_S * objects + _GESTURE_S * made)
                    worker.submit(replace(sample, instances=tuple(editor.objects.values())))
        finally:
            worker.stop()
    return {"gestures": gestures, "images": images, "rounds": worker.rounds}


def open_image(project: Project, sample: Sample, label: str) -> Editor:
    """The models that serve when an image opens serve until it is submitted."""
    encoders, image = project.encoders(), Tile(sample.path)
    encoders.prepare([image], FEATURES)  # as the worker's other lane has by now
    model, decoder = project.registry.serving_model(encoders), project.registry.decoders.best(encoders.sam2)
    view = encoders.store, encoders.sam2.encoder, decoder, sample.path, sample.size_hw
    close_ups = project.has_close_ups

    @cache
    def segment(prompt: Prompt) -> Mask:
        return interactive.segment(*view, [prompt], close_ups=close_ups)[0].mask

    def find(examples: Sequence[Instance], rejected: Sequence[Mask]) -> list[Instance]:
        found = Search(encoders, decoder, image, examples, rejected, model).merged()
        return [each for each in found if each.score >= THRESHOLD]

    return Editor(model.predict(sample.path) if model else (), label, sample.size_hw, segment, find)
