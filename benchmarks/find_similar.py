"""How well a few examples find the other objects of their image, on any COCO dataset.

python -m benchmarks.find_similar score tree_crowns/test.json soy_weeds/test.json
python -m benchmarks.find_similar weights tree_crowns/train.json soy_weeds/train.json --images 40
"""

import math
import random
import time
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

import maskloop
from benchmarks.loop_bench import WORK, Bench, WorkOption, print_row, title
from maskloop.loop.loop_model import LoopModel
from maskloop.loop.similar import FEATURES, THRESHOLD, Search
from maskloop_core.dataset import Instance, Sample
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images.tiles import Tile
from maskloop_core.metrics.matching import iou_matrix, match
from maskloop_core.metrics.threshold import Matches
from maskloop_core.tiling import cut_instances
from maskloop_core.tiling.merge import hull
from maskloop_models.similarity.scoring import WEIGHTS

EXAMPLES, CORRECTIONS, MIN_OBJECTS = 5, 5, 10
PICKS = ("neighbouring", "scattered")
LATER_CUES = ("like_a_rejected", "asked_again", "left_standing")

app = typer.Typer(add_completion=False, help=__doc__)
Images = Annotated[int | None, typer.Option(help="Take only so many, evenly spaced, images of each dataset.")]


class Screen(NamedTuple):
    """What a simulated labeller has done to an image, and what is left."""

    examples: list[Instance]
    rejected: list[Mask]
    wanted: list[Instance]
    found: Sequence[Instance] = ()


def first_examples(sample: Sample, pick: str, rng: random.Random) -> Screen:
    objects = rng.sample(sample.instances, len(sample.instances))
    if pick == "neighbouring":
        start_xy = objects[0].mask.box_xyxy.centre_xy
        objects.sort(key=lambda each: math.dist(each.mask.box_xyxy.centre_xy, start_xy))
    return Screen(objects[:EXAMPLES], [], objects[EXAMPLES:])


def corrected(screen: Screen, shown: Sequence[Instance], rng: random.Random) -> Screen:
    """Delete a wrong object and add a missed one by turns, at random."""
    partners = match(screen.wanted, shown)
    wrong = [each for each, partner in zip(shown, partners, strict=True) if partner is None]
    missed = [each for index, each in enumerate(screen.wanted) if index not in partners]
    turns = zip_longest(rng.sample(wrong, len(wrong)), rng.sample(missed, len(missed)))
    mended = [each for each in chain.from_iterable(turns) if each][:CORRECTIONS]
    return Screen(
        screen.examples + [each for each in mended if each in missed],
        [each.mask for each in mended if each in wrong],
        [each for each in screen.wanted if each not in mended],
        [each for each in shown if each not in mended],
    )


def samples_of(file: Path, images: int | None) -> list[Sample]:
    crowded = [each for each in maskloop.read(file).samples if len(each.instances) >= MIN_OBJECTS]
    count = min(images or len(crowded), len(crowded))
    return [crowded[index * len(crowded) // count] for index in range(count)]


def search(bench: Bench, sample: Sample, screen: Screen, model: LoopModel | None = None) -> Search:
    decoder = model.decoder if model else bench.sam.decoder
    image = Tile(sample.path)
    return Search(
        bench.encoders, decoder, image, screen.examples, screen.rejected, model, earlier=screen.found
    )


def shown_by(found: Search, labelled: Window | None = None) -> list[Instance]:
    return [
        each
        for each in found.merged()
        if each.score >= THRESHOLD and (not labelled or labelled.holds(*each.mask.box_xyxy.centre_xy))
    ]


@app.command()
def score(
    files: list[Path],
    images: Images = None,
    model: Annotated[Path | None, typer.Option(help="A saved model, to stand for the project's.")] = None,
    block: Annotated[bool, typer.Option(help="Score only inside the box around the labels.")] = False,
    seed: int = 0,
    work: WorkOption = WORK,
) -> None:
    """Print F1 at IoU 0.5, with the class, over the objects that were not examples."""
    bench, means = Bench(work), {pick: [] for pick in PICKS}
    trained = LoopModel.load(model, bench.encoders) if model else None
    print_row("Dataset", "Examples", "Images", "First F", "Corrected", "Second F", "CPU s an F")
    for file in files:
        samples = samples_of(file, images)
        bench.encoders.prepare((Tile(sample.path) for sample in samples), FEATURES)
        for pick in PICKS:
            stages, started_s = [], time.process_time()
            for sample in samples:
                rng = random.Random(f"{seed} {sample.name} {pick}")
                labelled = hull([each.mask.box_xyxy for each in sample.instances]) if block else None
                first = first_examples(sample, pick, rng)
                shown = shown_by(search(bench, sample, first, trained), labelled)
                second = corrected(first, shown, rng)
                again = shown_by(search(bench, sample, second, trained), labelled)
                stages.append([(first.wanted, shown), (second.wanted, second.found), (second.wanted, again)])
            means[pick].append([Matches.of(stage).at(0).f1 for stage in zip(*stages, strict=True)])
            cpu_s = (time.process_time() - started_s) / (2 * len(samples))
            print_row(title(file), pick, len(samples), *means[pick][-1], cpu_s)
    for pick, rows in means.items():
        print_row("Mean", pick, "", *np.mean(rows, axis=0).tolist(), "")


@app.command()
def weights(files: list[Path], images: Images = None, work: WorkOption = WORK) -> None:
    """Fit the weights of the cues to the candidates of a first and a second F. Give it training images."""
    bench = Bench(work)
    batches = [
        batch
        for file in files
        for index, sample in enumerate(samples_of(file, images))
        for batch in _judged_candidates(bench, sample, PICKS[index % 2])
    ]
    cues, right = (np.concatenate(column) for column in zip(*batches, strict=True))
    # What an earlier answer tells would drown the cues that a first F has to go by, so those come first.
    is_later_cue = np.isin(list(WEIGHTS), LATER_CUES)
    is_later = cues[:, is_later_cue].any(axis=1)
    fitted = _logistic(cues[~is_later], right[~is_later], 0)
    fitted += _logistic(cues[is_later] * is_later_cue, right[is_later], cues[is_later] @ fitted)
    print(dict(zip(WEIGHTS, fitted.round(1).tolist(), strict=True)))


def _logistic(cues: np.ndarray, right: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
    fitted, ridge = np.zeros(cues.shape[1]), 1.0
    for _ in range(10):  # Newton's method
        chance = 1 / (1 + np.exp(-cues @ fitted - offset))
        curvature = (cues.T * chance * (1 - chance)) @ cues + ridge * np.eye(len(fitted))
        fitted += np.linalg.solve(curvature, cues.T @ (right - chance) - ridge * fitted)
    return fitted


def _judged_candidates(bench: Bench, sample: Sample, pick: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield cues, and targets that rise from 0 to 1 with the IoU, so that the better outline wins."""
    rng = random.Random(sample.name)
    first = first_examples(sample, pick, rng)
    for screen in first, corrected(first, shown_by(search(bench, sample, first)), rng):
        found = search(bench, sample, screen)
        for window in found.windows:
            candidates, cues, _ = found.weigh(window)
            ious = iou_matrix(
                [Instance("", each.mask) for each in candidates], cut_instances(screen.wanted, window)
            )
            yield cues, np.interp(ious.max(axis=1, initial=0), [0.4, 0.7], [0, 1])


if __name__ == "__main__":
    app()
