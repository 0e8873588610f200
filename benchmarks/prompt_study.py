"""Mask IoU by kind of prompt and size of SAM2, after Tables 2 and 5 of the annotation pipeline paper.

python -m benchmarks.prompt_study TEST.json [TEST.json ...] --images 8
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import typer

from maskloop.embeddings import EmbeddingStore
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images.tiles import Tile
from maskloop_models.sam2 import Prompt, load_sam2

SIZES = "tiny", "base-plus"
# Counts of positive and negative points.
POINTS = (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (1, 4), (3, 4), (5, 4), (3, 8)


def main(
    datasets: list[Path],
    images: int = 8,
    objects: int = 8,
    threads: int | None = None,
    embeddings: Path = Path("maskloop-workspace/benchmarks/embeddings"),
) -> None:
    """Try `objects` random objects of each of `images` images, spread evenly through each dataset."""
    store = EmbeddingStore(embeddings, memory_bytes=0, disk_bytes=20 << 30)
    models = {size: load_sam2(f"facebook/sam2.1-hiera-{size}", threads=threads) for size in SIZES}
    ious = defaultdict(lambda: defaultdict(list))
    for dataset in datasets:
        samples, rng = read_dataset(dataset).samples, np.random.default_rng(0)
        for sample in samples[:: max(1, len(samples) // images)][:images]:
            chosen = [sample.instances[i].mask for i in rng.permutation(len(sample.instances))[:objects]]
            questions = [(mask, _prompts(mask, sample.size_hw, rng)) for mask in chosen]
            for size, sam in models.items():
                features = store.get(sam.encoder, Tile(sample.path))
                decoder = replace(sam.decoder, refine=False)  # the study is of SAM2 itself
                for mask, prompts in questions:
                    answers = decoder.decode(features, sample.size_hw, list(prompts.values()))
                    for name, answer in zip(prompts, answers, strict=True):
                        ious[name][f"{dataset.parent.name}, {size}"].append(answer.mask.iou(mask))
    columns = ious["MBB"]
    print("| Prompt |", " | ".join(columns), "|\n|---|" + "---|" * len(columns))
    for name, row in ious.items():
        print(f"| {name} |", " | ".join(f"{fmean(values):.3f}" for values in row.values()), "|")
    print("| Objects |", " | ".join(str(len(values)) for values in columns.values()), "|")


def _prompts(mask: Mask, size_hw: tuple[int, int], rng: np.random.Generator) -> dict[str, Prompt]:
    """Points are uniformly random: positive ones on the object, negative ones off it within MBB +50%."""
    prompts = {
        f"MBB +{percent}%" if percent else "MBB": Prompt(_grown(mask.box_xyxy, percent, size_hw))
        for percent in (0, 5, 10, 20)
    }
    around = Window(*map(round, _grown(mask.box_xyxy, 50, size_hw)))
    inside = mask.within(around)

    def draw(region: np.ndarray) -> list[tuple[float, float]]:
        return [tuple(xy) for xy in rng.permutation(np.argwhere(region))[:8, ::-1] + around[:2] + 0.5]

    on, off = draw(inside), draw(~inside)
    for positive, negative in POINTS:
        signs = (True,) * len(on[:positive]) + (False,) * len(off[:negative])
        name = f"{positive} positive" + (f", {negative} negative" if negative else "")
        prompts[name] = Prompt(None, (*on[:positive], *off[:negative]), signs)
    return prompts


def _grown(box: Window, percent: int, size_hw: tuple[int, int]) -> tuple[float, ...]:
    """Lengthen the width and the height by a percentage, within the image."""
    dy, dx = np.array(box.size_hw) * percent / 200
    return tuple(np.clip(np.add(box, (-dx, -dy, dx, dy)), 0, size_hw[::-1] * 2).tolist())


if __name__ == "__main__":
    typer.run(main)
