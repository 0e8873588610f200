"""Prompts on plants of about 24 px in a 5472x3648 frame: on the whole frame, zoomed, and on a native crop."""

import math
import statistics
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import typer
from PIL import Image

from benchmarks.stitching import stitch
from maskloop.embeddings import EmbeddingStore
from maskloop.inference.interactive import segment
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images.tiles import Tile
from maskloop_models.sam2 import Prompt, load_sam2

FRAME_HW = (3648, 5472)
CROP_PX = 1024
LENGTHS_PX = range(18, 31)


def main(dataset: Path, threads: int = 2) -> None:
    """Stitch the frame from DATASET's images, which must have one size."""
    samples = read_dataset(dataset).samples
    rows, columns = (
        math.ceil(frame / image) for frame, image in zip(FRAME_HW, samples[0].size_hw, strict=True)
    )
    rgb, instances = stitch(list(islice(cycle(samples), rows * columns)), columns)
    frame = Window.whole(FRAME_HW)
    small = [
        mask
        for instance in instances
        if max((mask := instance.mask).box_xyxy.size_hw) in LENGTHS_PX and mask.clipped(frame) == mask
    ]
    sam = load_sam2(threads=threads)

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "frame.jpg"
        Image.fromarray(rgb[frame.slices]).save(path, quality=95)
        store = EmbeddingStore(Path(scratch) / "embeddings", memory_bytes=1 << 29, disk_bytes=1 << 31)

        def iou_in(window: Window, mask: Mask, kind: str) -> float:
            local = mask.shifted(-window.x0, -window.y0)
            features = store.get(sam.encoder, Tile(path, None if window == frame else window))
            return sam.decoder.decode(features, window.size_hw, [prompt(local, kind)])[0].mask.iou(local)

        def zoomed(mask: Mask, kind: str) -> tuple[float, float]:
            prompts, start = [prompt(mask, kind)], time.perf_counter()
            (found,) = segment(store, sam.encoder, sam.decoder, path, FRAME_HW, prompts)
            return time.perf_counter() - start, found.mask.iou(mask)

        print(f"| Prompt, {len(small)} plants | Whole frame | maskloop | Native crop | Prepared click |")
        print("|---|---|---|---|---|")
        for kind in ("point", "box"):
            whole = statistics.mean(iou_in(frame, mask, kind) for mask in small)
            native = statistics.mean(iou_in(crop_around(mask), mask, kind) for mask in small)
            ours = statistics.mean(zoomed(mask, kind)[1] for mask in small)
            click_ms = 1000 * statistics.median(zoomed(mask, kind)[0] for mask in small)
            print(f"| {kind} | {whole:.3f} | {ours:.3f} | {native:.3f} | {click_ms:.1f} ms |")


def prompt(mask: Mask, kind: str) -> Prompt:
    """Return the mask's box, or the point deepest inside it."""
    if kind == "box":
        return Prompt(box_xyxy=mask.box_xyxy)
    depth = cv2.distanceTransform(np.pad(mask.crop(), 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    y, x = divmod(int(depth.argmax()), depth.shape[1])
    return Prompt(points_xy=((mask.box_xyxy.x0 + x + 0.5, mask.box_xyxy.y0 + y + 0.5),), positive=(True,))


def crop_around(mask: Mask) -> Window:
    x0, y0, x1, y1 = mask.box_xyxy
    left = min(max((x0 + x1 - CROP_PX) // 2, 0), FRAME_HW[1] - CROP_PX)
    top = min(max((y0 + y1 - CROP_PX) // 2, 0), FRAME_HW[0] - CROP_PX)
    return Window(left, top, left + CROP_PX, top + CROP_PX)


if __name__ == "__main__":
    typer.run(main)
