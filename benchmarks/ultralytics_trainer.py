"""Train YOLO11n-seg from scratch with Ultralytics' own trainer, and write its masks for some images as COCO.

python -m benchmarks.ultralytics_trainer TRAIN_DATASET TEST_DATASET OUT --seconds S [--imgsz 320] [--seed 0]

It runs as a program of its own, since that trainer changes much in its process. All else is at its defaults.
At a larger size it gets through too few epochs on a CPU to learn much.
"""

import argparse
import os
import shutil
from dataclasses import replace
from pathlib import Path

import matplotlib

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.formats import read_dataset, write_coco_file, write_dataset
from maskloop_core.geometry.mask import Mask
from maskloop_core.splits import assign_splits
from maskloop_models.privacy import OPT_OUTS


def keep_offline(folder: Path) -> None:
    """Its dataset check downloads a font even when it is told that it is offline, unless it finds one."""
    (folder / "Ultralytics").mkdir(parents=True, exist_ok=True)
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        shutil.copy(
            Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), folder / "Ultralytics" / name
        )
    os.environ.update(OPT_OUTS, YOLO_CONFIG_DIR=str(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    out, test = given.out.resolve(), read_dataset(given.test)
    write_dataset(assign_splits(read_dataset(given.train), (9, 1, 0), given.seed), "yolo", out / "data")
    keep_offline(out / "settings")
    from ultralytics import YOLO

    model = YOLO("yolo11n-seg.yaml")
    model.train(
        data=out / "data/data.yaml",
        time=given.seconds / 3600,
        imgsz=given.imgsz,
        seed=given.seed,
        project=out,
        exist_ok=True,
        pretrained=False,
        amp=False,  # its check of mixed precision downloads a model
        plots=False,
    )
    samples = []
    for sample in test.samples:
        [found] = model(sample.path, imgsz=given.imgsz, retina_masks=True, verbose=False)
        masks = [] if found.masks is None else found.masks.data.cpu().numpy() > 0
        instances = tuple(
            Instance(found.names[int(index)], Mask.from_array(mask), Provenance.MODEL, float(score))
            for index, score, mask in zip(found.boxes.cls, found.boxes.conf, masks, strict=True)
        )
        samples.append(replace(sample, instances=instances))
    write_coco_file(replace(test, samples=tuple(samples)), out / "predicted.json")


if __name__ == "__main__":
    main()
