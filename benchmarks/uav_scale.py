"""How often the tiling tells a wider frame (to cut) from the same view with more pixels (to leave whole)."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer
from PIL import Image

from benchmarks.stitching import stitch
from maskloop_core.dataset import Dataset, Sample
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.mask import Window
from maskloop_core.geometry.rescaling import rescaled
from maskloop_core.images import Pixels, read_rgb
from maskloop_core.tiling import Tiling, cut_instances

SMALLER = 0.4  # the side of the cuts and of the shrunk copies, as a share of the original's


def main(train: Path, test: Path, labelled: int = 10) -> None:
    """Learn from the first images of TRAIN, and decide on TEST. All images must have one size."""
    known, unseen = read_dataset(train).samples[:labelled], read_dataset(test).samples
    height, width = known[0].size_hw
    small_hw = round(height * SMALLER), round(width * SMALLER)
    middle = Window.whole(small_hw).shifted((width - small_hw[1]) // 2, (height - small_hw[0]) // 2)
    originals = [read_rgb(sample.path) for sample in unseen]
    rng = np.random.default_rng(0)

    with tempfile.TemporaryDirectory() as scratch:
        cuts, shrunk = [], []
        for index, sample in enumerate(known):
            cut_path, shrunk_path = Path(scratch) / f"cut{index}.jpg", Path(scratch) / f"shrunk{index}.jpg"
            Image.fromarray(read_rgb(sample.path, middle)).save(cut_path, quality=90)
            Image.fromarray(read_rgb(sample.path)).resize(small_hw[::-1]).save(shrunk_path, quality=90)
            cuts.append(Sample(sample.name, cut_path, small_hw, cut_instances(sample.instances, middle)))
            scaled = (replace(i, mask=rescaled(i.mask, sample.size_hw, small_hw)) for i in sample.instances)
            shrunk.append(Sample(sample.name, shrunk_path, small_hw, tuple(scaled)))

        print("| Labelled | To label | Right answer | Given it |\n|---|---|---|---|")
        for times in (2, 6):
            picks = rng.integers(len(unseen), size=(20, times**2))
            mosaics = (stitch([unseen[index] for index in pick], times)[0] for pick in picks)
            enlarged = (cv2.resize(rgb, None, fx=times, fy=times) for rgb in originals)
            print(f"| originals | {times}x{times} mosaics | cut | {share_cut(known, mosaics):.0%} |")
            print(f"| originals | enlarged {times} times | whole | {1 - share_cut(known, enlarged):.0%} |")
        print(f"| cuts | originals | cut | {share_cut(cuts, originals):.0%} |")
        print(f"| shrunk copies | originals | whole | {1 - share_cut(shrunk, originals):.0%} |")


def share_cut(labelled: Sequence[Sample], images: Iterable[Pixels]) -> float:
    tiling = Tiling.choose(Dataset((), tuple(labelled)), input_px=1024)
    return float(np.mean([len(tiling.windows(rgb.shape[:2], rgb)) > 1 for rgb in images]))


if __name__ == "__main__":
    typer.run(main)
