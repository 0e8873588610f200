"""F1 and cost when images are taken higher or lower than the labelled ones, alone and as mosaics."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import cv2
import typer

from benchmarks.loop_bench import WORK, Bench, WorkOption, first, print_row, title
from benchmarks.stitching import stitch
from maskloop.loop import loop_model
from maskloop.loop.round import Effort
from maskloop.loop.train import train_round
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.metrics.threshold import Matches

SCALES = (1, 0.5, 3)


def main(train: Path, test: Path, labelled: int = 10, images: int = 8, work: WorkOption = WORK) -> None:
    """Learn from the first images of TRAIN, and label evenly spaced ones of TEST, all of one size."""
    bench, samples = Bench(work), read_dataset(test).samples
    samples = samples[:: len(samples) // images][:images]
    if not (registry := bench.registry(f"{title(train)}-{labelled}-default-seed0")).serving_round():
        train_round(registry, first(read_dataset(train), labelled), bench.encoders, effort=Effort.THOROUGH)
    model = registry.serving_model(bench.encoders)

    print_row("Set", "Images", "Scale", "F1", "Count, as a share of the true one", "Tiles encoded for each")
    for columns in (1, 2):
        for scale in SCALES:
            comparisons = []
            with patch.object(loop_model, "find_instances", wraps=loop_model.find_instances) as finding:
                for start in range(0, len(samples), columns**2):
                    rgb, true = stitch(samples[start : start + columns**2], columns)
                    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
                    scaled = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=method)
                    true = [replace(i, mask=resampled(i.mask, rgb.shape[:2], scaled.shape[:2])) for i in true]
                    comparisons.append((true, model.predict(scaled)))
            scores, kind = Matches.of(comparisons).at(0), "alone" if columns == 1 else "2x2 mosaics"
            tiles = f"{finding.call_count / len(comparisons):.1f}"
            print_row(title(train), kind, str(scale), scores.f1, scores.shown / scores.true, tiles)


if __name__ == "__main__":
    typer.run(main)
