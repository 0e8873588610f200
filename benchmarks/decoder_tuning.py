"""Clicks that a simulated labeller needs for IoU 0.8, with stock SAM2 and with a tuned decoder.

python -m benchmarks.decoder_tuning TRAIN.json TEST.json --labelled 10
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
import typer

from maskloop.embeddings import EmbeddingStore
from maskloop_core.dataset import Sample
from maskloop_core.formats import read_dataset
from maskloop_core.images.tiles import Tile
from maskloop_models.sam2 import Example, load_sam2
from maskloop_models.sam2.clicker import evaluate_decoder
from maskloop_models.sam2.tuning import tune_decoder


def main(
    train: Path,
    test: Path,
    labelled: int = 10,
    seed: int = 0,
    embeddings: Path = Path("maskloop-workspace/benchmarks/embeddings"),
) -> None:
    sam = load_sam2(threads=torch.get_num_threads())
    store = EmbeddingStore(embeddings, memory_bytes=0, disk_bytes=20 << 30)

    def example(sample: Sample) -> Example:
        masks = [each.mask for each in sample.instances]
        return Example(store.get(sam.encoder, Tile(sample.path)), sample.size_hw, masks)

    study = [example(sample) for sample in read_dataset(train).samples[:labelled]]
    val = [example(sample) for sample in read_dataset(test).samples]
    with tempfile.TemporaryDirectory() as scratch:
        started_s = time.process_time()
        tune_decoder(sam, study, Path(scratch) / "tuned", seed=seed)
        print(f"Tuned in {time.process_time() - started_s:.0f} CPU s.")
        print(f"{sum(len(each.masks) for each in val)} objects\n")
        decoders = {
            "Stock SAM2": replace(sam.decoder, windowed=False, refine=False),
            "maskloop, untuned": sam.decoder,
            "maskloop, tuned": sam.load_decoder(Path(scratch) / "tuned"),
        }
        results = {
            name: evaluate_decoder(decoder, val, max_objects=10**6) for name, decoder in decoders.items()
        }
    print("| Decoder | Clicks | Saved | IoU from a box |\n|---|---|---|---|")
    for name, scores in results.items():
        saved = 1 - scores.clicks / results["Stock SAM2"].clicks
        print(f"| {name} | {scores.clicks:.2f} | {saved:.1%} | {scores.box_iou:.3f} |")


if __name__ == "__main__":
    typer.run(main)
