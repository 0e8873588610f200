"""Wall time of a round as a project grows, and of pre-labelling beside the recipe of `auto_annotate`."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import psutil
import torch
import typer
from loop_bench import WORK, Bench, WorkOption, first, print_row
from transformers import Sam2Model, Sam2Processor

from maskloop.embeddings import EmbeddingStore, View
from maskloop.loop.engine import Loop
from maskloop.loop.labeller import Labeller
from maskloop.loop.scenes import Encoders
from maskloop_core.formats import read_dataset
from maskloop_core.images import read_rgb
from maskloop_core.progress import silent
from maskloop_models.sam2 import DEFAULT_MODEL


def main(dataset: Path, images: int = 5, work: WorkOption = WORK) -> None:
    """The large projects repeat DATASET's images under new names, with their embeddings cached."""
    bench, truth = Bench(work), read_dataset(dataset)
    with tempfile.TemporaryDirectory() as scratch:
        empty = EmbeddingStore(Path(scratch) / "embeddings", memory_bytes=512 << 20, disk_bytes=2 << 30)
        loop = Loop(Path(scratch) / "10", bench.sam, empty)
        loop.warm_up()
        print_row("Work", "Seconds", "Resident MB")
        report("Round at 10 images, nothing cached", timed(lambda: loop.train_round(first(truth, 10))))
        report("Round at 10 images, cached", timed(lambda: loop.train_round(first(truth, 10))))
        prelabel(loop.serving(), [sample.path for sample in truth.samples[10 : 10 + images]])

        encoders = Encoders(bench.sam, bench.store)
        encoders.prepare([encoders.scene(sample.path, sample.size_hw) for sample in truth.samples], silent)
        for count in (200, 2000):
            samples = (replace(s, name=str(i)) for i, s in enumerate(islice(cycle(truth.samples), count)))
            loop = Loop(Path(scratch) / str(count), bench.sam, bench.store)
            loop.warm_up()
            seconds = timed(partial(loop.train_round, replace(truth, samples=tuple(samples))))
            report(f"Round at {count} images, cached", seconds)


def prelabel(labeller: Labeller, paths: list[Path]) -> None:
    """The baseline prompts float32 SAM2 with the same boxes, and is given them for nothing."""
    encoders, views, shown = labeller.encoders, [View(path) for path in paths], []
    second_s = timed(lambda: encoders.prepare_dinov2(views, silent))
    ours_s = timed(lambda: labeller.prepare(paths)) + timed(lambda: shown.extend(map(labeller.label, paths)))
    model, processor = Sam2Model.from_pretrained(DEFAULT_MODEL), Sam2Processor.from_pretrained(DEFAULT_MODEL)

    @torch.inference_mode()
    def baseline(count: int) -> None:
        for path, instances in zip(paths[:count], shown, strict=False):
            if boxes := [list(instance.mask.box_xyxy) for instance in instances]:
                inputs = processor(images=read_rgb(path).copy(), input_boxes=[boxes], return_tensors="pt")
                masks = model(**inputs, multimask_output=False).pred_masks
                processor.post_process_masks(masks, inputs["original_sizes"])

    baseline(1)
    baseline_s = timed(lambda: baseline(len(paths)))
    report(f"Pre-label an image of {sum(map(len, shown)) / len(paths):.0f} objects", ours_s / len(paths))
    report("DINOv2 for that image", second_s / len(paths))
    ratios = f"{baseline_s / ours_s:.1f}x, or {baseline_s / (ours_s + second_s):.1f}x with DINOv2"
    report(f"The same boxes through float32 SAM2 ({ratios})", baseline_s / len(paths))


def timed(work: Callable[[], object]) -> float:
    started_s = time.perf_counter()
    work()
    return time.perf_counter() - started_s


def report(work: str, seconds: float) -> None:
    print_row(work, seconds, psutil.Process().memory_info().rss >> 20)


if __name__ == "__main__":
    typer.run(main)
